// The operations of program/operations.h as their comments define them. A new operation needs only its own run().
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "program/backend.h"

namespace yoke::oracle {

struct Matrix {
  size_t rows, columns;
  std::vector<float> values;  // Row-major, and zero at first.

  Matrix(size_t row_count, size_t column_count) : rows(row_count), columns(column_count), values(rows * columns) {}

  std::span<float> operator[](size_t row) { return std::span(values).subspan(row * columns, columns); }
  std::span<const float> operator[](size_t row) const { return std::span(values).subspan(row * columns, columns); }
};

struct Token {
  TokenId id;
  SequenceId sequence;
  size_t position;
  bool wants_output, is_guess;
};

// A Program's weights and state, and the Step that it is running.
struct Machine {
  Program program;
  StepLimits limits;
  Group& group;
  std::vector<Matrix> matrices;
  std::vector<std::vector<float>> vectors;
  // By sequence, and by the output of the operation that remembers them: a row for each position.
  std::map<SequenceId, std::map<Value, std::vector<std::vector<float>>>> states;
  // Likewise, the states of the delta rule: [heads][key_dim][value_dim].
  std::map<SequenceId, std::map<Value, std::vector<double>>> delta_states;
  // And those after each guess of the sequence's latest Step, for the model's part.
  std::map<SequenceId, std::map<Value, std::vector<std::vector<double>>>> guessed_states;

  Step step;
  std::vector<Token> tokens;
  std::vector<Matrix> values;
  StepResult result;

  Matrix& operator[](Value id) { return values[static_cast<size_t>(id)]; }
  const Matrix& operator[](MatrixId id) const { return matrices[static_cast<size_t>(id)]; }
  double element(std::optional<VectorId> id, size_t index, double if_absent) const {
    return id ? vectors[static_cast<size_t>(*id)].at(index) : if_absent;
  }
};

void run(Machine& m, const op::Embed& embed);
void run(Machine& m, const op::Zeros& zeros);
void run(Machine& m, const op::Norm& norm);
void run(Machine& m, const op::Linear& linear);
void run(Machine& m, const op::Gate& gate);
void run(Machine& m, const op::Rope& rope);
void run(Machine& m, const op::Attention& attention);
void run(Machine& m, const op::ScaleByPosition& scaling);
void run(Machine& m, const op::Convolution& convolution);
void run(Machine& m, const op::DeltaRule& rule);
void run(Machine& m, const op::Route& route);
void run(Machine& m, const op::Experts& experts);
void run(Machine& m, const op::Combine& combine);
void run(Machine& m, const op::Mix& mix);
void run(Machine& m, const op::SoftCap& cap);
void run(Machine& m, const op::PickRows& pick);
void run(Machine& m, const op::Sample& sample);
void run(Machine& m, const op::AllSum& sum);
void run(Machine& m, const op::AllGather& gather);
void run(Machine& m, const op::Send& send);
void run(Machine& m, const op::Receive& receive);
void run(Machine& m, const op::ExportRows& rows);
void run(Machine& m, const op::ImportRows& rows);

}  // namespace yoke::oracle

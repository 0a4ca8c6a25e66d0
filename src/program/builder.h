#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/program.h"

namespace yoke {

// Whether a slice is this rank's alone, or one that other ranks may hold too.
enum class Held : uint8_t { alone, repeated };

// Writes a Program, checking each weight against its source and the widths of each operation.
class ProgramBuilder {
 public:
  ProgramBuilder(const WeightSource& weights, Share share);

  const Share& share() const { return program_.share; }
  size_t width(Value value) const { return program_[value].width; }
  const WeightSource& weights() const { return draft_weights_ ? *draft_weights_ : weights_; }
  // This rank's part of the columns of `weight`, cut so that neither a `unit` nor a quantisation group is split.
  Range split_columns(const WeightSpec& weight, size_t unit = 1) const;

  // Declaring the same slice twice gives the same id, so tied weights are loaded once.
  MatrixId matrix(const WeightSpec& spec, std::vector<Range> rows, Range columns, Held held = Held::alone);
  MatrixId matrix_rows(const WeightSpec& spec, Range rows, Held held = Held::alone);
  MatrixId matrix_columns(const WeightSpec& spec, Range columns);
  // Runs of a small weight's values, counted in row-major order.
  VectorId vector_part(const WeightSpec& spec, std::vector<Range> runs, Held held = Held::alone);
  // All of a vector, on every rank.
  VectorId vector(const WeightSpec& spec, Transform transform = {});

  // The operations of operations.h.
  Value embed(MatrixId table, size_t first_token);
  Value zeros(size_t width);
  Value norm(Value in, op::Norm settings);  // Fills in the two values of `settings`.
  Value linear(Value in, MatrixId weight, std::optional<VectorId> bias = {});
  Value gate(Value in, Value gate, op::Activation activation);
  Value rope(Value in, const Rotation& rotation, size_t head_dim);
  Value scale_by_position(Value in, float beta, size_t period);
  Value attention(op::Attention settings);  // Fills in `out`, as do the next that take settings.
  Value convolution(Value in, VectorId taps, size_t length);
  Value delta_rule(op::DeltaRule settings);
  Value route(op::Route settings);
  Value experts(op::Experts settings);
  Value combine(Value in, Value routes);
  Value soft_cap(Value in, float scale, float cap);
  Value mix(Value stream, Value branch, std::optional<VectorId> stream_gain = {},
            std::optional<VectorId> branch_gain = {});
  Value pick_rows(Value in);
  void sample(Value logits, std::vector<size_t> offsets);
  // These two do nothing in a team of one.
  Value all_sum(Value in, op::Cargo cargo = op::Cargo::activations);
  Value all_gather(Value in, std::vector<size_t> offsets);
  void send_to_next_stage(Value in);
  Value receive_from_previous_stage(size_t width);
  void export_rows(Value in);
  Value import_rows(size_t width);

  // The operations from here on are the share's drafter's. A draft model's weights then go by their own names.
  void begin_drafter();
  Program finish() &&;

 private:
  WeightSpec as_loaded(const WeightSpec& spec) const;
  Value new_value(size_t width, Rows rows);
  Value new_value_like(Value other) { return new_value(width(other), program_[other].rows); }

  template <class Op>
  Value add(Op operation) {
    program_.operations.emplace_back(operation);
    return operation.out;
  }

  const WeightSource& weights_;
  std::shared_ptr<const WeightSource> draft_weights_;
  Program program_;
  std::optional<size_t> first_of_drafter_;
  std::multimap<std::pair<std::string, size_t>, MatrixId> matrices_by_name_and_first_row_;
};

}  // namespace yoke

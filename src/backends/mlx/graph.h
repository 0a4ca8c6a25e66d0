// The operations of a Program as nodes of MLX's lazy graph, which is built anew for each Step.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/mlx/logits.h"
#include "backends/mlx/resident.h"

namespace yoke::mlx {

// The arrays through which tokens enter an embedding. The host may write them until the evaluation starts.
struct TokenInput {
  Range own;  // The tokens that the table holds.
  mx::array indices, is_own;

  void fill(std::span<const TokenId> tokens);
};

// What is left of a Step's graph to evaluate and read. It holds no other value, so MLX can reuse their memory.
struct StepArrays {
  std::vector<TokenInput> inputs;
  Arrays outputs;  // All that must be evaluated, those below included.
  std::optional<Logits> logits;
  std::vector<State> states;          // After the Step, for each of its sequences.
  std::vector<Replays> replays;       // Likewise.
  std::optional<mx::array> exported;  // FP32 and contiguous.
};

// With one token for each sequence and a lazy link, this evaluates nothing.
StepArrays build_graph(Resident& resident, const Step& step);

// Each is [rows][chosen].
struct Routes {
  mx::array ids, weights;
};

// A value is kept in whatever shape it was made, with its elements in the order of [rows][width].
class Graph {
 public:
  Graph(Resident& own_resident, const Step& own_step);

  const mx::array& any_shape(Value id) const { return values_[static_cast<size_t>(id)].value(); }
  // [rows][width]
  mx::array operator[](Value id) const { return mx::reshape(any_shape(id), shape_of(id)); }
  // [rows][heads][1][head_dim], which for one row is what attention takes.
  mx::array heads(Value id, size_t head_dim) const { return mx::reshape(any_shape(id), shape_of_heads(id, head_dim)); }
  const Matrix& operator[](MatrixId id) const { return resident.matrices.at(id); }
  const mx::array& operator[](VectorId id) const { return resident.vectors[static_cast<size_t>(id)]; }
  const mx::array& floats(VectorId id) const { return resident.floats[static_cast<size_t>(id)]; }
  const Periods& operator[](RotationId id) const { return resident.periods[static_cast<size_t>(id)]; }

  size_t rows(Value id) const { return resident.program[id].rows == Rows::tokens ? positions.size() : output_rows; }
  size_t width(Value id) const { return resident.program[id].width; }
  mx::Shape shape_of(Value id) const { return shape(rows(id), width(id)); }
  void set(Value id, mx::array array) { values_[static_cast<size_t>(id)] = std::move(array); }
  void forget(Value id) { values_[static_cast<size_t>(id)].reset(), routes.erase(id), unrounded_.erase(id); }

  // MLX's CPU build makes a norm, rope or attention of plain operations, each of which would round to 16 bits. So there
  // those and their neighbours take FP32 from these, and pass it on through set_unrounded(). On a GPU nothing is
  // widened.
  mx::array unrounded(Value id, mx::Shape wanted) const;
  mx::array unrounded(Value id) const { return unrounded(id, shape_of(id)); }
  mx::array unrounded_heads(Value id, size_t head_dim) const { return unrounded(id, shape_of_heads(id, head_dim)); }
  void set_unrounded(Value id, const mx::array& array);
  bool is_decode() const { return positions.size() == step.sequences.size(); }

  Resident& resident;
  const Step& step;
  std::vector<Range> spans;  // The rows of each sequence.
  mx::array positions;       // One for each token.
  size_t output_rows = 0;
  std::map<Value, Routes> routes;  // Those that this rank has chosen, before they are joined as floats.
  StepArrays arrays;

 private:
  mx::Shape shape_of_heads(Value id, size_t head_dim) const {
    return shape(rows(id), width(id) / head_dim, 1, head_dim);
  }

  std::vector<std::optional<mx::array>> values_;
  std::map<Value, mx::array> unrounded_;
};

void add(Graph& g, const op::Embed& embed);
void add(Graph& g, const op::Zeros& zeros);
void add(Graph& g, const op::Norm& norm);
void add(Graph& g, const op::Linear& linear);
void add(Graph& g, const op::Gate& gate);
void add(Graph& g, const op::Rope& rope);
void add(Graph& g, const op::ScaleByPosition& scale);
void add(Graph& g, const op::Attention& attention);
void add(Graph& g, const op::Convolution& convolution);
void add(Graph& g, const op::DeltaRule& rule);
void add(Graph& g, const op::Route& route);
void add(Graph& g, const op::Experts& experts);
void add(Graph& g, const op::Combine& combine);
void add(Graph& g, const op::Mix& mix);
void add(Graph& g, const op::SoftCap& cap);
void add(Graph& g, const op::PickRows& pick);
void add(Graph& g, const op::Sample& sample);
void add(Graph& g, const op::AllSum& sum);
void add(Graph& g, const op::AllGather& gather);
void add(Graph& g, const op::Send& send);
void add(Graph& g, const op::Receive& receive);
void add(Graph& g, const op::ExportRows& rows);
void add(Graph& g, const op::ImportRows& rows);

}  // namespace yoke::mlx

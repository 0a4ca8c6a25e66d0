// The operations of a Program as nodes of MLX's lazy graph, which is built anew for each Step.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/mlx/kv_cache.h"
#include "backends/mlx/link.h"
#include "backends/mlx/matrix.h"
#include "program/backend.h"

namespace yoke::mlx {

// A Rotation as MLX's fused operation takes it.
struct Periods {
  mx::array values;  // The reciprocals of the frequencies.
  bool exact;        // Whether their reciprocals are the frequencies again, bit for bit.

  explicit Periods(const Rotation& rotation);
};

// What lasts from one Step to the next.
struct Resident {
  Resident(const Program& source_program, const WeightSource& weights, const BackendOptions& options,
           std::unique_ptr<Link> own_link);

  Program program;
  mx::Dtype type;  // Of activations, vectors and caches.
  std::unique_ptr<Link> link;
  std::vector<Matrix> matrices;
  std::vector<mx::array> vectors;
  std::vector<Periods> periods;
  // By slot, and by the output of the operation.
  std::map<SequenceId, std::map<Value, KvCache>> caches;
};

// One Step's nodes. Each value is [rows][width]. It must go before the evaluation, so that MLX can reuse the memory of
// values that it has finished with.
class Graph {
 public:
  Graph(Resident& own_resident, const Step& own_step);

  const mx::array& operator[](Value id) const { return *values_[static_cast<size_t>(id)]; }
  const Matrix& operator[](MatrixId id) const { return resident.matrices[static_cast<size_t>(id)]; }
  const mx::array& operator[](VectorId id) const { return resident.vectors[static_cast<size_t>(id)]; }
  const Periods& operator[](RotationId id) const { return resident.periods[static_cast<size_t>(id)]; }

  mx::Shape shape_of(Value id) const;
  // Takes the elements of `array` in row-major order.
  void set(Value id, const mx::array& array) { values_[static_cast<size_t>(id)] = mx::reshape(array, shape_of(id)); }
  mx::array scalar(float value) const { return mx::array(value, resident.type); }

  Resident& resident;
  const Step& step;
  mx::array positions;  // One for each token.
  size_t output_rows = 0;
  std::vector<mx::array> effects;  // To be evaluated even if no output needs them.
  std::optional<mx::array> logits;

 private:
  std::vector<std::optional<mx::array>> values_;
};

void add(Graph& g, const op::Embed& embed);
void add(Graph& g, const op::Zeros& zeros);
void add(Graph& g, const op::Norm& norm);
void add(Graph& g, const op::Linear& linear);
void add(Graph& g, const op::Gate& gate);
void add(Graph& g, const op::Rope& rope);
void add(Graph& g, const op::Attention& attention);
void add(Graph& g, const op::Mix& mix);
void add(Graph& g, const op::PickRows& pick);
void add(Graph& g, const op::Sample& sample);
void add(Graph& g, const op::AllSum& sum);
void add(Graph& g, const op::Send& send);
void add(Graph& g, const op::Receive& receive);

}  // namespace yoke::mlx

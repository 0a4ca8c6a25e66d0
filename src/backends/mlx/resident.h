// What lasts from one Step to the next.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "backends/mlx/cache.h"
#include "backends/mlx/evaluator.h"
#include "backends/mlx/matrix.h"
#include "program/backend.h"

namespace yoke::mlx {

// A Rotation as MLX's fused operation takes it.
struct Periods {
  mx::array values;  // The reciprocals of the frequencies.
  bool exact;        // Whether their reciprocals are the frequencies again, bit for bit.

  explicit Periods(const Rotation& rotation);
};

// The experts of one operation that have the same formats, stacked.
struct ExpertBank {
  size_t count;
  // For each expert of the route, its index here, or `count` if it is not here. Absent where all are.
  std::optional<mx::array> indices;
  Matrix gate, up, down;
};

struct Resident {
  Resident(const Program& source_program, const WeightSource& weights, const BackendOptions& options, Group& own_group,
           std::unique_ptr<Link> own_link);

  Program program;
  Group& group;
  std::unique_ptr<Link> link;
  mx::Dtype type;                          // Of activations and caches.
  std::map<MatrixId, Matrix> matrices;     // But not the experts'.
  std::vector<mx::array> vectors, floats;  // The same values, in the type of activations and in FP32.
  std::vector<Periods> periods;
  // Operations go by their outputs.
  std::map<Value, std::vector<ExpertBank>> experts;
  std::set<Value> fused_delta_rules;
  std::vector<std::vector<Value>> last_reads;  // For each operation, the values that no later one needs.
  Cache cache;
  uint64_t expert_bytes_sent = 0;
  Evaluator evaluator;  // Last, so that it finishes before anything else goes.
};

}  // namespace yoke::mlx

// What a rank does in a Step and what it holds, counted from its Program, in a form that is quick to time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "plan/plan.h"
#include "program/step.h"

namespace yoke {

// `count` matrices of one shape.
struct ProductWork {
  WeightFormat format;
  size_t rows = 0, columns = 0, count = 1;
  Rows input = Rows::tokens;

  bool operator==(const ProductWork&) const = default;
};

struct AttentionWork {
  size_t window = 0, query_width = 0;
  size_t bytes_per_key = 0;

  bool operator==(const AttentionWork&) const = default;
};

struct ExpertWork {
  size_t held = 0, all = 0, chosen = 0;
  std::vector<ProductWork> products;  // Of all the experts held.

  bool operator==(const ExpertWork&) const = default;
};

struct ExchangeWork {
  enum class Kind : uint8_t { none, sum, exact_sum, gather, sample };
  Kind kind = Kind::none;
  size_t width = 0;  // Of a sum's row, or of the widest part of a gathered one.

  bool operator==(const ExchangeWork&) const = default;
};

// The operations up to an exchange, at which the members of a team wait for each other.
struct Stretch {
  std::vector<ProductWork> products;
  std::vector<AttentionWork> attention;
  std::vector<ExpertWork> experts;
  size_t recurrent_values = 0;  // In the delta rule's state for one sequence.
  size_t row_bytes = 0;         // Read and written for each token by all other operations.
  size_t operations = 0;
  ExchangeWork exchange;

  bool operator==(const Stretch&) const = default;
};

// In bytes, but for the window.
struct Footprint {
  uint64_t weights = 0, state = 0, full_page = 0, window_page = 0;
  uint64_t token_row = 0, output_row = 0;  // The most activations alive at once, for each row of a Step.
  size_t window = 0;

  // Adds `count` layers, which reuse the activations' memory.
  void add(const Footprint& other, size_t count = 1);
  uint64_t cache_bytes(const StepLimits& limits) const;
  uint64_t activation_bytes(const StepLimits& limits) const;
  uint64_t bytes(const StepLimits& limits) const { return weights + cache_bytes(limits) + activation_bytes(limits); }
  bool operator==(const Footprint&) const = default;
};

// Of a whole Program but its Send and Receive, which belong to the pipeline.
struct Work {
  std::vector<Stretch> stretches;
  Footprint footprint;

  bool operator==(const Work&) const = default;
};

Work count_work(const Program& program, bool precise);

// A model as parts from which any plan is put together: the embedding, the head and each kind of layer. Layers that do
// the same work are of one kind, so trying a split builds Programs for a few layers, however many the model has.
class ModelWork {
 public:
  static constexpr size_t kEmbedding = 0, kHead = 1;

  // The parts as one team holds them.
  struct Team {
    std::vector<std::vector<Work>> parts;  // [part][member]
    std::vector<Footprint> both_ends;      // [member]: the embedding and the head, which may be one matrix.

    // Of a member whose stage has `counts` of the parts.
    Footprint footprint(size_t member, const std::vector<size_t>& counts) const;
  };

  // The model and the weights must outlive it. `layers` are all of them by default.
  ModelWork(const Model& model, const WeightSource& weights, std::optional<Range> layers, bool precise);

  const ModelShape& shape() const { return model_.shape(); }
  Range layers() const { return layers_; }
  size_t parts() const { return undivided_.parts.size(); }
  size_t part_of_layer(size_t layer) const { return part_of_layer_[layer - layers_.begin]; }
  // How many of each part a stage has.
  std::vector<size_t> count_parts(Range layers, bool is_first, bool is_last) const;
  // The intermediate width of an expert; 0 without experts.
  size_t expert_width() const;
  size_t fewest_tokens_to_halve() const;  // See program/halves.h.
  // Of the matrices that are multiplied, each once.
  std::vector<WeightFormat> formats() const;

  // The plan whose stages hold bytes in proportion to the layout's shares.
  Plan plan_by_bytes(Layout layout) const;

  // Counted on first use, and valid for as long as this is.
  const Team& team(std::vector<double> proportions, ExpertPlacement experts, bool rounds_alike);
  const Team& undivided() const { return undivided_; }

 private:
  Work count(Share share, Range layers, bool is_first, bool is_last) const;
  void add_member(Team& team, const Share& share) const;

  const Model& model_;
  const WeightSource& weights_;
  Range layers_;
  bool precise_;
  std::vector<size_t> part_of_layer_;
  std::vector<size_t> examples_;  // A layer of each kind.
  Team undivided_;
  std::map<std::tuple<std::vector<double>, ExpertPlacement, bool>, Team> teams_;
};

}  // namespace yoke

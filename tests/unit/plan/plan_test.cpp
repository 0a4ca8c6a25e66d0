#include "plan/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "backends/cpu/cpu_backend.h"
#include "checkpoint/builtin_shapes.h"
#include "checkpoint/quantized_weights.h"
#include "oracle/dice.h"
#include "oracle/failure.h"
#include "oracle/tiny_models.h"

namespace yoke {
namespace {

using testing::ElementsAre;

// By weight name, a count for each element.
using Tally = std::map<std::string, std::vector<uint8_t>>;

void add_to(Tally& tally, const WeightSpec& spec, Range rows, Range columns) {
  std::vector<uint8_t>& counts = tally[spec.name];
  counts.resize(spec.rows() * spec.columns());
  for (size_t row = rows.begin; row < rows.end; ++row) {
    for (size_t column = columns.begin; column < columns.end; ++column) ++counts.at(row * spec.columns() + column);
  }
}

std::vector<WeightSlice> slices_of(const Program& program) {
  std::vector<WeightSlice> slices = program.matrices;
  for (const VectorSlice& vector : program.vectors) {
    for (const Range& run : vector.runs) slices.push_back(vector.rectangle_of(run));
  }
  return slices;
}

// Notes every element that is read.
class WatchedWeights final : public WeightSource {
 public:
  explicit WatchedWeights(std::shared_ptr<const WeightSource> source) : source_(std::move(source)) {}

  WeightFormat format_of(const WeightSpec& weight) const override { return source_->format_of(weight); }
  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    const std::scoped_lock lock(mutex_);
    add_to(reads_, weight, rows, columns);
    return source_->read(weight, rows, columns);
  }

  Tally take_reads() { return std::exchange(reads_, {}); }

 private:
  std::shared_ptr<const WeightSource> source_;
  mutable std::mutex mutex_;
  mutable Tally reads_;
};

Layout random_layout(Dice& dice) {
  Layout layout{dice.from_to(1, 9)};
  layout.stages = dice.below(3) == 0 ? 1 : dice.from_to(1, layout.nodes);
  if (dice.below(3) != 0) layout.shares.resize(layout.nodes);
  for (double& share : layout.shares) share = std::exp(dice.between(-3, 3));
  layout.experts = static_cast<ExpertPlacement>(dice.below(3));
  return layout;
}

// Stages follow one another without gap or overlap, in layers and in ranks.
void expect_partition(const Plan& plan, const Layout& layout, Range layers) {
  ASSERT_EQ(plan.stages.size(), layout.stages);
  size_t layer = layers.begin, rank = 0;
  for (const Plan::Stage& stage : plan.stages) {
    ASSERT_EQ(std::exchange(layer, stage.layers.end), stage.layers.begin);
    ASSERT_EQ(std::exchange(rank, stage.team.end), stage.team.begin);
    ASSERT_LE(stage.layers.begin + (layers.size() >= layout.stages ? 1 : 0), stage.layers.end);
    ASSERT_LE(stage.team.size() - layout.nodes / layout.stages, 1);
  }
  ASSERT_EQ(layer, layers.end);
  ASSERT_EQ(rank, layout.nodes);
}

void expect_single_owners(const Program& whole, const std::vector<Program>& ranks) {
  Tally alone, repeated;
  for (const WeightSpec& spec : whole.weight_specs()) add_to(alone, spec, {}, {}), add_to(repeated, spec, {}, {});
  for (const Program& program : ranks) {
    for (const WeightSlice& slice : slices_of(program)) {
      ASSERT_TRUE(alone.contains(slice.spec.name)) << slice.spec.name;
      for (const Range& rows : slice.rows) add_to(slice.repeated ? repeated : alone, slice.spec, rows, slice.columns);
    }
  }
  for (const auto& [name, counts] : alone) {
    const std::vector<uint8_t>& repeats = repeated[name];
    for (size_t i = 0; i < counts.size(); ++i) ASSERT_EQ(counts[i] + (repeats[i] != 0), 1) << name << ", element " << i;
  }
}

// Otherwise ranks would wait for one another for ever.
void expect_matching_exchanges(const std::vector<Program>& ranks) {
  std::vector<std::pair<size_t, size_t>> sent, received;
  std::vector<size_t> sums(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Operation& operation : ranks[rank].operations) {
      if (const auto* send = std::get_if<op::Send>(&operation)) {
        for (const size_t receiver : send->ranks) sent.emplace_back(rank, receiver);
      }
      if (const auto* receive = std::get_if<op::Receive>(&operation)) received.emplace_back(receive->rank, rank);
      sums[rank] +=
          std::holds_alternative<op::AllSum>(operation) || std::holds_alternative<op::AllGather>(operation) ? 1 : 0;
    }
    EXPECT_EQ(sums[rank], sums[ranks[rank].share.team.begin]);
  }
  std::ranges::sort(sent);
  std::ranges::sort(received);
  EXPECT_EQ(sent, received);
  EXPECT_EQ(received.size(), ranks.size() - ranks[0].share.team.size());
}

TEST(Plan, EveryWeightAndLayerHasOneOwner) {
  Dice dice;
  for (const std::string& config : tiny_configs()) {
    for (const char* quantization : {"", "nvfp4", "mxfp4"}) {
      const RandomModel tiny(config, quantization);
      const size_t layers = tiny.model->shape().layers;
      for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
        SCOPED_TRACE(fmt::format("trial {} of {} {}", trial, config, quantization));
        Layout layout = random_layout(dice);
        const size_t first = dice.below(layers);
        if (trial % 4 == 0) layout.layers = Range{first, dice.from_to(first + 1, layers)};
        const Range wanted = layout.layers.value_or(Range{0, layers});
        const Plan plan = make_plan(*tiny.model, *tiny.weights, layout);
        std::vector<Program> ranks(layout.nodes);
        for (size_t rank = 0; rank < layout.nodes; ++rank) ranks[rank] = tiny.program(plan.share_of(rank));
        expect_partition(plan, layout, wanted);
        expect_single_owners(tiny.program({.layers = wanted}), ranks);
        expect_matching_exchanges(ranks);
      }
    }
  }
}

TEST(Plan, ARankReadsItsOwnSlicesOnceAndNothingElse) {
  Dice dice;
  Group unused{GroupOptions()};
  for (const std::string& config : tiny_configs()) {
    const RandomModel tiny(config);
    const auto stored = std::make_shared<WatchedWeights>(tiny.weights);
    const std::shared_ptr<const WeightSource> quantized = quantize_on_load(
        stored, kNvfp4, measure_magnitudes(*tiny.weights, tiny.whole_program().weight_specs(), kNvfp4));
    for (int trial = 0; trial < 20; ++trial) {
      const WeightSource& weights = trial % 2 == 0 ? *stored : *quantized;
      const Plan plan = make_plan(*tiny.model, weights, random_layout(dice));
      for (size_t rank = 0; rank < plan.ranks(); ++rank) {
        const Program program = build_program(*tiny.model, weights, plan.share_of(rank));
        Tally own;
        for (const WeightSlice& slice : slices_of(program)) {
          for (const Range& rows : slice.rows) add_to(own, slice.spec, rows, slice.columns);
        }
        make_cpu_backend(program, weights, {.limits = {1, 1, 1, 1, {1, 1}}}, unused);
        ASSERT_TRUE(stored->take_reads() == own) << "rank " << rank << " in trial " << trial << " of " << config;
      }
    }
  }
}

class QwenPlan : public testing::Test {
 public:
  Plan plan(const Layout& layout) const { return make_plan(*qwen.model, *qwen.weights, layout); }
  std::vector<size_t> layer_counts(const Layout& layout) const {
    std::vector<size_t> counts;
    for (const Plan::Stage& stage : plan(layout).stages) counts.push_back(stage.layers.size());
    return counts;
  }

  const RandomModel qwen{*builtin_shape_config("qwen3-0.6b")};
};

// The embedding, at each end, weighs as much as 9.9 of the 28 layers.
TEST_F(QwenPlan, StagesHoldBytesInProportionToTheirShares) {
  EXPECT_THAT(layer_counts({2, 2}), ElementsAre(14, 14));
  EXPECT_THAT(layer_counts({3, 3}), ElementsAre(6, 16, 6));
  EXPECT_THAT(layer_counts({2, 2, {3, 1}}), ElementsAre(26, 2));
  EXPECT_THAT(layer_counts({3, 2}), ElementsAre(6, 22));
}

TEST_F(QwenPlan, OnlyNormsAreRepeatedWhileThereIsAKvHeadForEachRank) {
  for (const WeightSlice& matrix : qwen.program(plan({8}).share_of(3)).matrices) {
    EXPECT_FALSE(matrix.repeated) << matrix.spec.name;
    EXPECT_EQ(8 * matrix.row_count() * matrix.columns.size(), matrix.spec.rows() * matrix.spec.columns());
  }
}

TEST_F(QwenPlan, ImpossibleLayoutsAreRefused) {
  EXPECT_USAGE_ERROR(plan({0}), "0 nodes");
  EXPECT_USAGE_ERROR(plan({257}), "257 nodes");
  EXPECT_USAGE_ERROR(plan({2, 0}), "0 stages");
  EXPECT_USAGE_ERROR(plan({2, 3}), "3 stages");
  EXPECT_USAGE_ERROR(plan({2, 1, {1}}), "--shares has 1 entries");
  for (const double share : {0.0, -1.0, std::nan(""), HUGE_VAL})
    EXPECT_USAGE_ERROR(plan({2, 1, {1, share}}), "positive");
  EXPECT_USAGE_ERROR(plan({.layers = Range{3, 3}}), "--layers 3:3");
  EXPECT_USAGE_ERROR(plan({.layers = Range{0, 29}}), "--layers 0:29");
}

}  // namespace
}  // namespace yoke

// Estimates on hardware where one thing costs time, against ProgramCost of whole Programs and figures worked out by
// hand.
#include <gmock/gmock.h>

#include "program/cost.h"
#include "unit/plan/planned.h"

namespace yoke {
namespace {

const NodeSpeed kOnlyReads{.read_bytes_per_s = 1e9, .matmul_flops_per_s = kEndless, .row_bytes_per_s = kEndless};
const NodeSpeed kOnlyComputes{.read_bytes_per_s = kEndless, .matmul_flops_per_s = 1e12};
const NodeSpeed kInstant{.read_bytes_per_s = kEndless, .matmul_flops_per_s = kEndless};

testing::Matcher<double> near(double expected, double tolerance = 1e-9) {
  return testing::DoubleNear(expected, tolerance * expected);
}

double on_links(const TimeSpent& time) { return time[Cause::link_latency] + time[Cause::link_bandwidth]; }

TEST(Estimate, MemoryIsThatOfEachRanksWholeProgram) {
  const PlannedJob job{.prompt_tokens = 100, .generated_tokens = 30, .batch = 2};
  for (const std::string& config : tiny_configs()) {
    PlannedModel model(config);
    for (const Layout& layout : {Layout{}, Layout{3, 1, {3, 1, 2}}, Layout{2, 2}, Layout{5, 2}}) {
      const Plan plan = model.work.plan_by_bytes(layout);
      const Estimate estimate = model.estimated(like_nodes(5, kInstant), layout, job);
      for (size_t rank = 0; rank < layout.nodes; ++rank) {
        const ProgramCost cost(model.program(plan.share_of(rank)), false);
        EXPECT_EQ(estimate.memory[rank].weights, cost.weight_bytes()) << config;
        EXPECT_EQ(estimate.memory[rank].cache,
                  2 * (cost.state_bytes() + 3 * (cost.page_bytes(PagePool::full) + cost.page_bytes(PagePool::window))));
      }
    }
  }
}

TEST(Estimate, DecodeReadsTheWeightsThePickedExpertsAndTheCache) {
  for (const std::string& config : tiny_configs()) {
    PlannedModel model(config);
    const ProgramCost cost(model.whole_program(), false);
    for (const size_t batch : {1, 5}) {
      const Estimate estimate = model.estimated(like_nodes(1, kOnlyReads), {}, {90, 20, batch});
      // The delta rule writes its state too, and the convolution's goes with the rows.
      const auto state = static_cast<double>(batch * cost.state_bytes());
      EXPECT_NEAR(estimate.decode.total() * 1e9, cost.decode_bytes(101, batch), state + 1e-3) << config;
      EXPECT_EQ(estimate.decode.limit(), Cause::reading);
    }
  }
}

TEST(Estimate, PrefillDoesThePromptsArithmeticInAnyChunks) {
  for (const std::string& config : tiny_configs()) {
    PlannedModel model(config);
    const double flops = ProgramCost(model.whole_program(), false).prefill_flops(100);
    for (const size_t chunk : {7, 64, 512}) {
      EXPECT_THAT(model.estimated(like_nodes(1, kOnlyComputes), {}, {100}, chunk).ttft_s, near(flops / 1e12)) << config;
    }
  }
  PlannedModel qwen("qwen3-0.6b");
  const double flops = ProgramCost(qwen.whole_program(), false).prefill_flops(30'001);
  EXPECT_THAT(qwen.estimated(like_nodes(1, kOnlyComputes), {}, {30'001}, 100).ttft_s, near(flops / 1e12, 0.02));
  EXPECT_THAT(qwen.estimated(like_nodes(1, kOnlyComputes), {}, {30'001, 1, 15}).ttft_s, near(15 * flops / 1e12, 0.02));
}

TEST(Estimate, APipelineOverlapsChunksAndSequencesButNotOneSequencesTokens) {
  PlannedModel model("mistral-medium-3.5");
  NodeSpeed speed = kOnlyComputes;
  speed.attention_flops_per_s = kEndless;
  const Hardware hardware = like_nodes(2, speed);
  const auto speed_up = [&](size_t chunks) {
    const PlannedJob job{chunks * 512};
    return model.estimated(hardware, {}, job).ttft_s / model.estimated(hardware, {2, 2}, job).ttft_s;
  };
  EXPECT_THAT(speed_up(1), near(1));
  EXPECT_THAT(speed_up(8), near(16.0 / 9, 1e-3));
  EXPECT_THAT(speed_up(100), near(200.0 / 101, 1e-3));

  const auto rate = [&](const Layout& layout, size_t batch) {
    return model.estimated(like_nodes(2, kOnlyReads), layout, {16, 2, batch}).generation_tps;
  };
  EXPECT_THAT(rate({2, 2}, 1), near(rate({}, 1)));
  EXPECT_THAT(rate({2, 2}, 2), near(2 * rate({}, 1), 0.03));
}

// qwen3-0.6b sums 1024 values after its embedding and twice in each of 28 layers, and then exchanges candidates.
TEST(Estimate, ExchangesAreDirectWhenSmallAndByPiecesWhenLarge) {
  constexpr double kSums = 57, kRow = 4096;
  PlannedModel model("qwen3-0.6b"), precise("qwen3-0.6b", {}, true);
  const PlannedJob job{512};
  const Estimate waits = model.estimated(like_nodes(4, kInstant, {1e-3, 1e-4, 0, kEndless}), {4}, job);
  EXPECT_THAT(waits.decode.total(), near((kSums + 1) * 1.2e-3));
  EXPECT_THAT(waits.ttft_s, near((2 * kSums + 1) * 1.2e-3));
  EXPECT_EQ(waits.decode.limit(), Cause::link_latency);

  Hardware mesh = like_nodes(4, kInstant, {.cable_bytes_per_s = 5e8, .cables = 2});
  const double prompt_s = kSums * 2 * (512 * kRow / 2 / 4) / 1e9;
  EXPECT_THAT(model.estimated(mesh, {4}, job).decode.total(), near(kSums * kRow / 1e9));
  EXPECT_THAT(model.estimated(mesh, {4}, job).ttft_s, near(prompt_s));
  EXPECT_THAT(precise.estimated(mesh, {4}, job).ttft_s, near(2 * prompt_s));
  EXPECT_THAT(model.estimated(mesh, {4, 4}, job).ttft_s, near(3 * 512 * kRow / 1e9));
  mesh.pairs.push_back({3, 1, {.cable_bytes_per_s = 5e8}});
  EXPECT_THAT(model.estimated(mesh, {4}, job).ttft_s, near(2 * prompt_s));
  mesh.link.is_switched = true;
  EXPECT_THAT(model.estimated(mesh, {4}, job).ttft_s, near(3 * prompt_s));
}

TEST(Estimate, OverlapHidesTheExchangesOfAllChunksButTheFirst) {
  PlannedModel model("qwen3-0.6b");
  const Hardware hardware = like_nodes(2, kOnlyComputes, {.cable_bytes_per_s = 1e10});
  const Estimate plain = model.estimated(hardware, {2}, {2048});
  const Estimate hidden = model.estimated(hardware, {2}, {.prompt_tokens = 2048, .overlaps_exchanges = true});
  EXPECT_THAT(plain.ttft_s - hidden.ttft_s, near(0.75 * on_links(plain.prefill)));
}

TEST(Estimate, NodesThatHalveTheirStepsHideTheExchangesOfLargeOnes) {
  PlannedModel model("qwen3-0.6b");
  const Hardware plain = like_nodes(2, kOnlyComputes, {.cable_bytes_per_s = 1e10});
  Hardware halving = plain;
  halving.nodes[0].halves_steps = true;
  const Estimate whole = model.estimated(plain, {2}, {2048});
  EXPECT_EQ(model.estimated(halving, {2}, {2048}).ttft_s, whole.ttft_s);
  halving.nodes[1].halves_steps = true;
  EXPECT_THAT(whole.ttft_s - model.estimated(halving, {2}, {2048}).ttft_s, near(on_links(whole.prefill)));
  EXPECT_EQ(model.estimated(halving, {2}, {255}).ttft_s, model.estimated(plain, {2}, {255}).ttft_s);
}

TEST(Estimate, AShapedLinkThatNeverRestsHasNoBursts) {
  PlannedModel model("qwen3-0.6b");
  const auto ttft_s = [&](double burst_bytes, bool halves_steps) {
    Hardware hardware = like_nodes(2, kOnlyComputes, {.cable_bytes_per_s = 1e7, .burst_bytes = burst_bytes});
    for (NodeModel& node : hardware.nodes) node.halves_steps = halves_steps;
    return model.estimated(hardware, {2}, {2048}).ttft_s;
  };
  EXPECT_LT(ttft_s(1e5, false), ttft_s(0, false));
  EXPECT_EQ(ttft_s(1e5, true), ttft_s(0, true));
}

// The expected largest of `ranks` counts, when 8 of 256 experts are drawn, by adding up the ways to draw them.
double busiest_of(size_t ranks) {
  const auto choose = [](size_t n, size_t k) {
    double ways = 1;
    for (size_t i = 0; i < k; ++i) ways *= static_cast<double>(n - i) / static_cast<double>(i + 1);
    return ways;
  };
  double expected = 0;
  for (size_t most = 0; most < 8; ++most) {
    std::array<double, 9> ways = {1};  // To draw so many, with at most `most` from each rank so far.
    for (size_t rank = 0; rank < ranks; ++rank) {
      for (size_t drawn = 8; drawn > 0; --drawn) {
        for (size_t own = 1; own <= std::min(most, drawn); ++own)
          ways[drawn] += ways[drawn - own] * choose(256 / ranks, own);
      }
    }
    expected += 1 - ways[8] / choose(256, 8);
  }
  return expected;
}

TEST(Estimate, WholeExpertsWaitForTheBusiestRank) {
  PlannedModel model("muse-spark-open", Range{1, 2});
  constexpr double kExpertSeconds = 3 * 4096 * 4096 * 9 / 16.0 / 1e9;
  for (const size_t ranks : {2, 4, 8}) {
    const auto seconds = [&](ExpertPlacement experts) {
      return model.estimated(like_nodes(8, kOnlyReads), {.nodes = ranks, .experts = experts}, {}).decode.total();
    };
    const double beyond_even = (seconds(ExpertPlacement::whole) - seconds(ExpertPlacement::split)) / kExpertSeconds;
    EXPECT_THAT(8.0 / static_cast<double>(ranks) + beyond_even, near(busiest_of(ranks), 0.03)) << ranks;
  }
}

TEST(Estimate, MeasuredCurvesReplaceTheTwoRates) {
  PlannedModel model("qwen3-0.6b", Range{0, 1});
  constexpr double kLayerFlops = 2 * 15'728'640.0, kHeadFlops = 2 * 151'936.0 * 1024;
  NodeSpeed speed = kInstant;
  speed.products = {{kNvfp4, {{{1, 1}}}}, {kBf16, {{{1, 1e9}, {9, 3e9}}}}};
  const auto ttft = [&](size_t tokens) { return model.estimated(like_nodes(1, speed), {}, {tokens}).ttft_s; };
  EXPECT_THAT(ttft(1), near((kLayerFlops + kHeadFlops) / 1e9));
  EXPECT_THAT(ttft(5), near((2 * kLayerFlops + kHeadFlops) / 1e9));
  EXPECT_THAT(ttft(90), near((30 * kLayerFlops + kHeadFlops) / 1e9));
}

TEST(Estimate, NodesOnOneBusSlowEachOtherOnlyWhileBothWork) {
  PlannedModel model("qwen3-0.6b");
  Hardware hardware = like_nodes(2, kOnlyReads);
  for (NodeModel& node : hardware.nodes) {
    NodeSpeed half = node.speed;
    half.read_bytes_per_s /= 2;
    node.bus = "bus", node.crowded_speed = half;
  }
  const double alone = model.estimated(hardware, {}, {}).generation_tps;
  EXPECT_THAT(model.estimated(hardware, {2, 1}, {}).generation_tps, near(alone));
  EXPECT_THAT(model.estimated(hardware, {2, 2}, {}).generation_tps, near(alone));
  hardware.nodes[1].bus = "another";
  EXPECT_THAT(model.estimated(hardware, {2, 1}, {}).generation_tps, near(2 * alone));
}

TEST(Estimate, FixedCostsDoNotShrinkWithTheShare) {
  PlannedModel model("qwen3-0.6b");
  NodeSpeed speed = kInstant;
  speed.operation_s = 1e-6, speed.step_s = 1e-3;
  const auto operations = static_cast<double>(model.whole_program().operations.size() - 1);  // All but Sample.
  EXPECT_THAT(model.estimated(like_nodes(2, speed), {2, 1}, {}).decode.total(), near(operations * 1e-6 + 1e-3));
  EXPECT_THAT(model.estimated(like_nodes(2, speed), {2, 2}, {}).decode.total(), near(operations * 1e-6 + 2e-3));
}

}  // namespace
}  // namespace yoke

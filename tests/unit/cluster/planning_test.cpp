// From measurements to a Deployment. The speeds are given, so nothing here depends on a clock.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/file.h"
#include "cluster/calibration.h"
#include "cluster/calibration_design.h"
#include "cluster/calibration_fit.h"
#include "cluster/deployment_recall.h"
#include "oracle/failure.h"
#include "unit/scratch_folder.h"

namespace yoke {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint64_t kMegabyte = 1'000'000;
const NodeSpeed kFast{.read_bytes_per_s = 100e9, .matmul_flops_per_s = 1e12};
const NodeSpeed kSlow{.read_bytes_per_s = 25e9, .matmul_flops_per_s = 0.25e12};
constexpr LinkModel kCable{.collective_s = 10e-6, .message_s = 10e-6, .cable_bytes_per_s = 5e9};
constexpr LinkModel kWifi{.collective_s = 2e-3, .message_s = 2e-3, .cable_bytes_per_s = 20e6};

// The head's machine and then remote ones, as if they had been measured.
ClusterOptions measured(const std::vector<NodeModel>& speeds, const LinkModel& link, uint64_t memory = 0) {
  const auto hardware = std::make_shared<const Hardware>(Hardware{speeds, link});
  ClusterOptions options{.layout = {.stages = 0}, .memory = memory};
  for (size_t index = 0; index < speeds.size(); ++index) {
    const std::string name(1, static_cast<char>('a' + index));
    options.nodes.push_back({.description = {.name = name,
                                             .machine = name,
                                             .resources = {"cpu"},
                                             .host_memory = 64'000 * kMegabyte,
                                             .preferred_step_tokens = 512},
                             .route = index == 0 ? Route() : Route{{name}},
                             .hardware = hardware,
                             .hardware_index = index});
  }
  return options;
}

// It has 1.2 GB of weights.
Deployment deploy_planned(const ClusterOptions& options) {
  return plan_deployment(locate_model("qwen3-0.6b", true), options, {});
}

TEST(Planning, ASlowLinkTurnsTensorIntoPipeline) {
  const std::vector<NodeModel> pair(2, {.speed = kFast});
  constexpr uint64_t kTooSmallForOne = 1100 * kMegabyte;
  EXPECT_EQ(describe_layout(deploy_planned(measured(pair, kCable, kTooSmallForOne)).plan), "tensor on 2 nodes");
  EXPECT_EQ(describe_layout(deploy_planned(measured(pair, kWifi, kTooSmallForOne)).plan), "pipeline on 2 nodes");
}

TEST(Planning, ASlowNodeGetsLessOrNothingAndTheUserLearnsWhy) {
  const std::vector<NodeModel> pair = {{.speed = kFast}, {.speed = kSlow}};
  const Deployment shared = deploy_planned(measured(pair, kCable));
  ASSERT_EQ(shared.costs.size(), 2);
  EXPECT_GT(shared.costs[0].weight_bytes(), 3 * shared.costs[1].weight_bytes());
  EXPECT_THAT(shared.summary, Contains(HasSubstr("4.0 times slower than node 0")));

  ClusterOptions far = measured(pair, kWifi);
  const Deployment alone = deploy_planned(far);
  EXPECT_THAT(alone.offered_as, ElementsAre(0));
  EXPECT_EQ(alone.options.nodes.size(), 2);
  EXPECT_THAT(alone.summary, Contains(HasSubstr("leaves out node 1 (b at b:7720), which is 4.0 times slower")));
  far.layout.stages = 1;
  EXPECT_THAT(deploy_planned(far).offered_as, ElementsAre(0, 1));
}

TEST(Planning, ANodeThatIsOftenInterruptedJoinsNoTeam) {
  const Deployment deployment =
      deploy_planned(measured({{.speed = kFast}, {.speed = kSlow, .availability = 0.25, .wake_s = 0.005}}, kCable));
  EXPECT_THAT(deployment.offered_as, ElementsAre(0));
}

TEST(Planning, TheHeadsMachineIsLeftOutOnlyIfItIsFarSlower) {
  EXPECT_THAT(deploy_planned(measured({{.speed = kSlow}, {.speed = kFast}}, kWifi)).offered_as, ElementsAre(1));
  const NodeSpeed slower{.read_bytes_per_s = 70e9, .matmul_flops_per_s = 0.7e12};
  EXPECT_THAT(deploy_planned(measured({{.speed = slower}, {.speed = kFast}}, kWifi)).offered_as, Contains(0));
}

TEST(Planning, SurvivorsKeepTheirOwnSpeeds) {
  ClusterOptions options =
      deploy_planned(measured({{.speed = kFast}, {.speed = kFast}, {.speed = kSlow}}, kCable)).options;
  options.nodes.erase(options.nodes.begin() + 1);
  options.layout.stages = 1;
  EXPECT_THAT(deploy_planned(options).plan.proportions, ElementsAre(1, 0.25));
}

TEST(Planning, ANodeWithLittleMemoryGetsWhatItCanHoldOrIsNamed) {
  ClusterOptions options = measured(std::vector<NodeModel>(2, {.speed = kFast}), kCable);
  for (Node& node : options.nodes) node.hardware = nullptr;
  options.layout.stages = 1;
  options.nodes[1].description.resources.memory = 400 * kMegabyte;
  EXPECT_LT(deploy_planned(options).costs[1].weight_bytes(), 400 * kMegabyte);
  options.layout.shares = {1, 1};
  EXPECT_FAILURE(deploy_planned(options), "node 1 (b at b:7720) needs");
}

TEST(Planning, ADevicesChunkMustFitBesideItsWeights) {
  ClusterOptions options = measured({{.speed = kFast}}, kCable);
  options.nodes[0].description.device_memory = 2000 * kMegabyte;
  const auto with_chunk = [&](size_t tokens) {
    return plan_deployment(locate_model("qwen3-0.6b", true), options, {.sequences = 4, .step_tokens = tokens});
  };
  EXPECT_EQ(with_chunk(4096).limits.tokens, 4096);
  EXPECT_FAILURE(with_chunk(131072), "a smaller --prefill-step-size");
}

TEST(Planning, WhatIsWorthMeasuring) {
  const std::vector<Node> apart = measured(std::vector<NodeModel>(2), kCable).nodes, here(2, apart[0]);
  constexpr uint64_t kTiny = kMegabyte, kSmall = 500 * kMegabyte, kLarge = 50'000 * kMegabyte;
  const Layout open{.stages = 0}, tensor{.stages = 1}, all_named{.stages = 1, .shares = {1, 1}};
  const auto is_worth = [](std::vector<Node> nodes, const Layout& layout, uint64_t bytes, bool are_started = false) {
    return is_worth_measuring({.layout = layout, .nodes = std::move(nodes), .are_started = are_started}, bytes);
  };
  EXPECT_FALSE(is_worth(apart, open, kTiny, true));
  EXPECT_TRUE(is_worth(apart, open, kSmall, true));
  EXPECT_FALSE(is_worth({apart[0]}, open, kLarge));
  EXPECT_FALSE(is_worth(apart, all_named, kLarge));
  EXPECT_FALSE(is_worth(apart, tensor, kTiny));
  EXPECT_TRUE(is_worth(apart, tensor, kSmall));
  EXPECT_TRUE(is_worth(apart, open, kTiny));
  EXPECT_FALSE(is_worth(here, open, kSmall));
  EXPECT_FALSE(is_worth(here, tensor, kLarge));
  EXPECT_TRUE(is_worth(here, open, kLarge));
}

TEST(Planning, NoiseDoesNotTellLikeNodesApart) {
  const auto evened = [](const std::vector<double>& rates, const std::vector<std::string>& descriptions,
                         const std::vector<size_t>& twins) {
    std::vector<NodeModel> nodes(rates.size());
    for (size_t i = 0; i < rates.size(); ++i) nodes[i].speed = {rates[i], rates[i]};
    even_out(nodes, descriptions, twins);
    std::vector<double> result(rates.size());
    for (size_t i = 0; i < rates.size(); ++i) result[i] = nodes[i].speed.read_bytes_per_s;
    return result;
  };
  EXPECT_THAT(evened({90, 110, 100, 25}, {"x", "x", "x", "x"}, {0, 1, 2, 3}), ElementsAre(100, 100, 100, 25));
  EXPECT_THAT(evened({90, 100}, {"x", "y"}, {0, 1}), ElementsAre(90, 100));
  EXPECT_THAT(evened({100, 50}, {"x", "x"}, {0, 0}), ElementsAre(50, 50));
}

struct OpenModel {
  explicit OpenModel(const char* shape)
      : source(locate_model(shape, true)),
        weights(source.open_original_weights()),
        model(make_model(source.config(), *weights)) {}

  ModelSource source;
  std::unique_ptr<WeightSource> weights;
  std::unique_ptr<Model> model;
};

TEST(Planning, TheLastPlanStaysWhileItIsNearlyTheBest) {
  const ScratchFolder scratch;
  const std::filesystem::path& folder = scratch.path;
  const OpenModel qwen("qwen3-0.6b");
  ModelWork work(*qwen.model, *qwen.weights, {}, false);
  const auto options = [](double second) {
    return measured({{.speed = kFast}, {.speed = {second * 100e9, second * 1e12}}}, kCable);
  };
  const auto planning = [&](double second) { return plan_for(work, options(second), {}); };
  const LastPlan last(folder, qwen.source, options(1), {});
  EXPECT_FALSE(last.if_still_good(work, planning(0.5)));

  const Placement first = planning(0.5).choice.best().placement;
  last.replace(first);
  ASSERT_NE(planning(0.55).choice.best().placement, first);
  EXPECT_EQ(last.if_still_good(work, planning(0.55)).value_or(Candidate()).placement, first);
  EXPECT_FALSE(last.if_still_good(work, planning(0.2)));
  EXPECT_FALSE(LastPlan(folder, qwen.source, options(1), {.sequences = 2}).if_still_good(work, planning(0.5)));

  const std::filesystem::path path = *std::filesystem::directory_iterator(folder);
  const std::string whole = read_file(path);
  const Planning same = planning(0.5);
  for (size_t at = 0; at < whole.size(); at += 7) {
    std::string damaged = whole;
    ++damaged[at];
    OutputFile file(path);
    file.write(damaged);
    file.commit();
    EXPECT_FALSE(last.if_still_good(work, same)) << at;
  }
}

// The times are those that the planner gives a node without curves.
TEST(Calibration, TheFittedSpeedPredictsEveryTimeObserved) {
  using namespace calibration;
  for (const char* shape : {"qwen3.8-27b", "mistral-medium-3.5", "muse-spark-open"}) {
    const OpenModel open(shape);
    const Program program = build_program(*open.model, *open.weights, {.layers = {0, 4}});
    const NodeSpeed truth{.read_bytes_per_s = 40e9, .matmul_flops_per_s = 300e9, .operation_s = 1e-6, .step_s = 2e-5};
    std::vector<Observation> observations;
    for (const Probe& probe : design_probes(program, {.threads = 2, .memory = 8000 * kMegabyte, .step_tokens = 512})) {
      const Program built =
          build_program(*make_probe_model(probe), *make_probe_weights(probe.format), {.layers = {0, probe.blocks}});
      EXPECT_LT(ProgramCost(built, false).weight_bytes(), 140 * kMegabyte) << shape;
      for (const size_t tokens : probe.trials) {
        observations.push_back({probe, {1, static_cast<double>(probe.context), static_cast<double>(tokens)}});
        observations.back().seconds = predict(observations.back(), truth, false);
      }
    }
    NodeSpeed fitted = fit_speed(observations, false);
    EXPECT_NEAR(fitted.read_bytes_per_s, 40e9, 1e9) << shape;
    EXPECT_NEAR(fitted.operation_s, 1e-6, 1e-7) << shape;
    fitted.read_bytes_per_s = 1e30;  // As for data that is in the processor's caches.
    for (const Observation& each : observations) {
      EXPECT_NEAR(predict(each, fitted, false) / each.seconds, 1, 0.01) << shape;
    }
  }
}

}  // namespace
}  // namespace yoke

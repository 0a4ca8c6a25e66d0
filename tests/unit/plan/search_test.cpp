#include "plan/search.h"

#include "oracle/failure.h"
#include "unit/plan/planned.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint64_t kGigabyte = 1'000'000'000;
const NodeSpeed kFast{.read_bytes_per_s = 400e9, .matmul_flops_per_s = 40e12};
const NodeSpeed kSlow{.read_bytes_per_s = 100e9, .matmul_flops_per_s = 10e12};
const LinkModel kThunderbolt{.collective_s = 40e-6, .message_s = 40e-6, .cable_bytes_per_s = 8e9};
const LinkModel kGigabit{.collective_s = 300e-6, .message_s = 150e-6, .cable_bytes_per_s = 117e6};

class Search : public testing::Test {
 protected:
  Choice choose(const Wishes& wishes = {}) { return choose_plan(model.work, hardware, job, wishes); }
  Placement chosen(const Wishes& wishes = {}) { return choose(wishes).best().placement; }

  PlannedModel model{"qwen3.8-27b"};  // 53.8 GB.
  Hardware hardware = like_nodes(2, kFast, kThunderbolt);
  PlannedJob job{.prompt_tokens = 4096, .generated_tokens = 128};
};

TEST_F(Search, ASlowLinkTurnsTensorIntoPipeline) {
  EXPECT_EQ(describe_layout(chosen().plan), "tensor on 2 nodes");
  EXPECT_THAT(chosen().plan.proportions, ElementsAre(1, 1));
  hardware.link = kGigabit;
  EXPECT_EQ(describe_layout(chosen().plan), "pipeline on 2 nodes");
  EXPECT_LE(chosen().step_tokens, 1024);
}

TEST_F(Search, ANodeFourTimesSlowerGetsAFifthOrNothing) {
  hardware.nodes[1].speed = kSlow;
  const Estimate alone = model.estimated(hardware, {}, job, 4096);
  EXPECT_GT(model.estimated(hardware, {2}, job, 4096).job_s, 1.9 * alone.job_s);

  const Choice near = choose();
  EXPECT_THAT(near.best().placement.plan.proportions, ElementsAre(1, 0.25));
  EXPECT_LT(near.best().estimate.job_s, alone.job_s);
  EXPECT_THAT(near.reason, HasSubstr("% of the weights, as it is 4.0 times slower than node 0"));

  hardware.link = kGigabit;
  job.prompt_tokens = 512;
  const Choice far = choose();
  EXPECT_THAT(far.best().placement.nodes, ElementsAre(0));
  EXPECT_THAT(far.reason, HasSubstr("leaves out node 1, which is 4.0 times slower than node 0"));
}

TEST_F(Search, NamingALayoutOrRequiringANodeUsesIt) {
  hardware.nodes[0].speed = kSlow;
  hardware.link = kGigabit;
  job.prompt_tokens = 512;
  EXPECT_THAT(chosen().nodes, ElementsAre(1));
  EXPECT_EQ(describe_layout(chosen({.stages = 1}).plan), "tensor on 2 nodes");
  EXPECT_EQ(describe_layout(chosen({.stages = Wishes::kStageForEachNode}).plan), "pipeline on 2 nodes");
  EXPECT_THAT(chosen({.shares = {3, 1}}).plan.proportions, ElementsAre(3, 1));
  EXPECT_EQ(chosen({.step_tokens = 77}).step_tokens, 77);
  EXPECT_LE(chosen({.most_step_tokens = 100}).step_tokens, 100);
  hardware.nodes[0].is_required = true;
  EXPECT_THAT(chosen().nodes, ElementsAre(0, 1));
  EXPECT_LE(chosen().plan.stages[0].layers.size(), 8);
}

TEST_F(Search, ANodeBehindASlowLinkIsLeftOut) {
  hardware = like_nodes(3, kFast, kThunderbolt);
  hardware.pairs = {{0, 1, kGigabit}, {1, 2, kGigabit}};
  EXPECT_THAT(chosen().nodes, ElementsAre(0, 2));
}

TEST_F(Search, MemoryBoundsTheFastNodesShare) {
  hardware.nodes[0].memory.bytes = 20 * kGigabyte;
  hardware.nodes[1].speed = kSlow;
  for (const size_t stages : {1, 2}) {
    const Choice choice = choose({.stages = stages});
    ASSERT_TRUE(choice.fits()) << choice.reason;
    EXPECT_GT(choice.best().estimate.memory[0].weights, 17 * kGigabyte);
  }
}

TEST_F(Search, ARefusalNamesTheNodeTheNeedAndTheRemedy) {
  hardware.nodes[1].name = "mini";
  hardware.nodes[1].memory.bytes = 16 * kGigabyte;
  const Choice choice = choose({.stages = 1, .shares = {1, 3}});
  EXPECT_FALSE(choice.fits());
  EXPECT_THAT(choice.reason,
              testing::ContainsRegex("does not fit: node 1 \\(mini\\) needs 40\\.. GB .* is 16(\\.0)? GB.*--shares"));

  for (NodeModel& node : hardware.nodes) node.memory = {50 * kGigabyte, true, "machine"};
  EXPECT_FALSE(choose().fits());
  hardware.nodes[1].memory.pool = "another";
  EXPECT_TRUE(choose().fits());
}

TEST_F(Search, MixedLayoutsCanBeRuledOut) {
  hardware = like_nodes(4, kFast, kGigabit);
  hardware.pairs = {{0, 1, kThunderbolt}, {2, 3, kThunderbolt}};
  EXPECT_EQ(describe_layout(chosen().plan), "2 stages on 4 nodes");
  hardware.allows_mixed_layouts = false;
  for (const Candidate& each : choose().candidates) {
    EXPECT_THAT(each.placement.plan.stages.size(), testing::AnyOf(1, each.placement.nodes.size()));
  }
  EXPECT_USAGE_ERROR(choose({.stages = 2}), "use --tensor or --pipeline");
  EXPECT_USAGE_ERROR(choose({.stages = 5}), "need at least as many nodes");
  EXPECT_USAGE_ERROR(choose({.shares = {1, 1}}), "one for each of the 4 nodes");
}

TEST_F(Search, NoCutOrShareIsMuchBetterThanTheChosenOne) {
  hardware.nodes[1].speed = {.read_bytes_per_s = 250e9, .matmul_flops_per_s = 12e12};
  for (const PlannedJob& each :
       {PlannedJob{128, 512}, PlannedJob{4096, 128}, PlannedJob{32768, 16}, PlannedJob{512, 256, 8}}) {
    job = each;
    for (const size_t stages : {1, 2}) {
      const Candidate best = choose({.stages = stages}).best();
      Placement other = best.placement;
      for (size_t part = 4; part < 64; part += 4) {
        if (stages == 1) other.plan.proportions = {static_cast<double>(part), static_cast<double>(64 - part)};
        if (stages == 2) other.plan.stages[0].layers.end = other.plan.stages[1].layers.begin = part;
        EXPECT_LT(best.estimate.job_s, 1.05 * estimate(model.work, hardware, other, job).job_s)
            << job.prompt_tokens << " tokens, " << stages << " stages, " << part << " of 64";
      }
    }
  }
}

TEST(SearchWithExperts, SplitOnesSuitDecodeAndWholeOnesLongPrompts) {
  PlannedModel muse("muse-spark-open", Range{1, 5});
  const Hardware hardware = like_nodes(4, kFast, kThunderbolt);
  const auto placement = [&](const PlannedJob& job, ExpertPlacement named = ExpertPlacement::automatic) {
    return choose_plan(muse.work, hardware, job, {.stages = 1, .experts = named}).best().placement.plan.experts;
  };
  EXPECT_EQ(placement({64, 1024}), ExpertPlacement::split);
  EXPECT_EQ(placement({65536, 16}), ExpertPlacement::whole);
  EXPECT_EQ(placement({65536, 16}, ExpertPlacement::split), ExpertPlacement::split);
}

TEST(SearchOfTinyModels, EveryCandidateHoldsEachLayerOnce) {
  Hardware hardware = like_nodes(6, kFast, kThunderbolt);
  hardware.nodes[2].speed = kSlow;
  hardware.nodes[3].arithmetic = "unlike";
  for (const std::string& config : tiny_configs()) {
    PlannedModel model(config);
    for (const size_t stages : {0, 4, 6}) {
      for (const Candidate& each : choose_plan(model.work, hardware, {20, 4}, {stages}).candidates) {
        size_t next = 0;
        for (const Plan::Stage& stage : each.placement.plan.stages)
          EXPECT_EQ(std::exchange(next, stage.layers.end), stage.layers.begin);
        EXPECT_EQ(next, model.model->shape().layers);
        EXPECT_TRUE(each.estimate.job_s > 0 && each.estimate.job_s < 1) << config;
      }
    }
  }
}

}  // namespace
}  // namespace yoke

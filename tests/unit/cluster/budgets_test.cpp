// Limits over unlike machines, and with common pools of pages.
#include "checkpoint/builtin_shapes.h"
#include "checkpoint/random_weights.h"
#include "oracle/failure.h"
#include "plan/limits.h"
#include "plan/plan.h"

namespace yoke {
namespace {

std::vector<ProgramCost> costs(std::string_view shape, size_t nodes) {
  const Config config = Config::parse(*builtin_shape_config(shape), "config.json");
  const auto weights = make_random_weights(config);
  const auto model = make_model(config, *weights);
  const Plan plan = make_plan(*model, *weights, {nodes});
  std::vector<ProgramCost> ranks;
  ranks.reserve(nodes);
  for (size_t rank = 0; rank < nodes; ++rank) {
    ranks.emplace_back(build_program(*model, *weights, plan.share_of(rank)), false);
  }
  return ranks;
}

TEST(Budgets, RanksShareOnlyTheirOwnMachine) {
  const std::vector<ProgramCost> ranks = costs("qwen3-0.6b", 2);
  const uint64_t weights = ranks[0].weight_bytes(), page = ranks[0].page_bytes(PagePool::full);
  const auto context = [&](const std::vector<MemoryBudget>& budgets) {
    return fit_limits(ranks, 40960, 1, {}, budgets).context;
  };
  const uint64_t both = 2 * (weights + 5 * page);
  EXPECT_EQ(context({{both, true, "a"}, {both, true, "a"}}), 5 * 64);
  EXPECT_EQ(context({{both, true, "a"}, {weights + 7 * page, true, "b"}}), 7 * 64);
  EXPECT_FAILURE(context({{both, true, "a"}, {weights, true, "b", "attic"}}), "node 1 (attic) needs");
}

TEST(Budgets, CommonPoolsLetOneSequenceUseEveryPage) {
  const std::vector<ProgramCost> ranks = costs("qwen3-0.6b", 1);
  const uint64_t hundred_pages = ranks[0].weight_bytes() + 100 * ranks[0].page_bytes(PagePool::full);
  const auto limits = [&](size_t max_context, const MemoryBudget& budget) {
    const StepLimits found =
        fit_limits(ranks, 40960, 1, {.sequences = 8, .max_context = max_context, .shares_pages = true}, budget);
    return std::pair<int, int>(found.context, found.pages[0]);
  };
  EXPECT_EQ(limits(0, {hundred_pages, false}), std::pair(6400, 100));
  EXPECT_EQ(limits(0, {hundred_pages / 9 * 10 + 10, true}), std::pair(6400, 100));
  EXPECT_EQ(limits(1000, {hundred_pages, false}), std::pair(1000, 100));
  EXPECT_EQ(limits(100, {hundred_pages, false}), std::pair(100, 16));
}

TEST(Budgets, WeightsThatNearlyFillADeviceLeaveTheCacheHalfOfTheRest) {
  const std::vector<ProgramCost> ranks = costs("qwen3-0.6b", 1);
  const uint64_t weights = ranks[0].weight_bytes(), rest = 10 * ranks[0].page_bytes(PagePool::full);
  ASSERT_LT(rest, weights / 10);
  const MemoryBudget card{.bytes = weights + rest, .is_shared = true, .is_on_device = true};
  EXPECT_EQ(fit_limits(ranks, 40960, 1, {}, card).context, 5 * 64);
}

TEST(Budgets, TheLastSnapshotCostsAsMuchAsASequence) {
  const std::vector<ProgramCost> ranks = costs("qwen3.8-27b", 1);
  const uint64_t need = ranks[0].weight_bytes() + 2 * ranks[0].state_bytes() + ranks[0].page_bytes(PagePool::full);
  const StepLimits tight = fit_limits(ranks, 1000, 1, {.snapshots = 3}, {need, false});
  EXPECT_EQ(tight.context, 64);
  EXPECT_EQ(tight.snapshots, 1);
  EXPECT_FAILURE(fit_limits(ranks, 1000, 1, {.snapshots = 3}, {need - 1, false}), "does not fit");
}

}  // namespace
}  // namespace yoke

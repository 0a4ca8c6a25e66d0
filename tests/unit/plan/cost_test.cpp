// Costs and limits, against figures worked out by hand.
#include "program/cost.h"

#include "checkpoint/builtin_shapes.h"
#include "oracle/failure.h"
#include "oracle/tiny_models.h"
#include "plan/limits.h"
#include "plan/plan.h"

namespace yoke {
namespace {

using testing::ElementsAre;

// Of qwen3-0.6b. A layer has q and o of 2048 x 1024, k and v of 1024 x 1024, and three matrices of 3072 x 1024.
constexpr uint64_t kParameters = 596'049'920, kLayerMatrices = 28ULL * 15'728'640, kEmbedding = 151'936ULL * 1024;
constexpr uint64_t kGains = 28 * (2 * 1024 + 2 * 128) + 1024;
static_assert(kParameters == kLayerMatrices + kEmbedding + kGains);
constexpr uint64_t kBytesPerToken = 28 * 2 * 8 * 128 * 2, kPage = 64 * kBytesPerToken, kWeights = 2 * kParameters;

std::vector<ProgramCost> costs(const std::string& config, const Layout& layout = {}, bool precise = false,
                               const std::string& quantization = "") {
  const RandomModel model(config, quantization);
  const Plan plan = make_plan(*model.model, *model.weights, layout);
  std::vector<ProgramCost> all;
  all.reserve(layout.nodes);
  for (size_t rank = 0; rank < layout.nodes; ++rank) all.emplace_back(model.program(plan.share_of(rank)), precise);
  return all;
}

std::string qwen() { return *builtin_shape_config("qwen3-0.6b"); }

// One full layer and one with a window of 100. A token's key and value take 16 bytes in each.
const std::string kWindowed = R"({"model_type": "qwen2", "vocab_size": 10, "num_hidden_layers": 2, "hidden_size": 8,
    "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 10000,
    "use_sliding_window": true, "sliding_window": 100, "max_window_layers": 1})";

TEST(Cost, OfQwen3) {
  const ProgramCost cost = costs(qwen())[0];
  EXPECT_EQ(cost.weight_bytes(), kWeights);
  EXPECT_EQ(cost.page_bytes(PagePool::full), kPage);
  EXPECT_EQ(cost.page_bytes(PagePool::window), 0);
  EXPECT_EQ(cost.decode_bytes(1000, 3), 2 * (kLayerMatrices + kEmbedding) + 3000 * kBytesPerToken);
  EXPECT_EQ(cost.prefill_flops(512), 2 * kLayerMatrices * 512 + 2 * kEmbedding + 28ULL * 4 * 2048 * (512 * 513 / 2));
  EXPECT_EQ(costs(qwen(), {}, true)[0].page_bytes(PagePool::full), 2 * kPage);
  EXPECT_EQ(costs(qwen(), {}, false, "nvfp4")[0].weight_bytes(), (kLayerMatrices + kEmbedding) * 9 / 16 + 2 * kGains);
}

TEST(Cost, OfASplitQwen3) {
  const std::vector<ProgramCost> tensor = costs(qwen(), {2, 1, {3, 1}}), pipeline = costs(qwen(), {2, 2});
  EXPECT_EQ(tensor[1].weight_bytes(), (kLayerMatrices + kEmbedding) / 2 + 2 * kGains);
  EXPECT_EQ(tensor[1].page_bytes(PagePool::full), kPage / 4);
  EXPECT_EQ(tensor[0].prefill_flops(99) + tensor[1].prefill_flops(99), costs(qwen())[0].prefill_flops(99));
  EXPECT_EQ(pipeline[0].weight_bytes() + pipeline[1].weight_bytes(), kWeights + 2 * kEmbedding);
  EXPECT_EQ(pipeline[0].decode_bytes(0), kLayerMatrices);
}

TEST(Cost, AWindowBoundsTheKeys) {
  const ProgramCost cost = costs(kWindowed)[0];
  constexpr size_t kLayer = 2 * 64 + 2 * 32 + 3 * 128;
  EXPECT_EQ(cost.window(), 100);
  EXPECT_EQ(cost.page_bytes(PagePool::full), 64 * 16);
  EXPECT_EQ(cost.page_bytes(PagePool::window), 64 * 16);
  EXPECT_EQ(cost.decode_bytes(60), 2 * (2 * kLayer + 80) + 16 * (60 + 60));
  EXPECT_EQ(cost.decode_bytes(300), 2 * (2 * kLayer + 80) + 16 * (300 + 100));
  EXPECT_EQ(cost.prefill_flops(300), 2 * (2 * kLayer * 300 + 80) + 32 * (45'150 + 5050 + 200 * 100));
  EXPECT_EQ(widest_window(costs(kWindowed, {2, 2})), 100);
}

TEST(FitLimits, TheContextIsAsLongAsMemoryAllows) {
  const std::vector<ProgramCost> ranks = costs(qwen());
  const auto context = [&](uint64_t bytes, size_t sequences = 1) {
    return fit_limits(ranks, 1000, 1, {sequences}, {bytes, false}).context;
  };
  EXPECT_EQ(context(UINT64_MAX), 1000);
  EXPECT_EQ(context(kWeights + 16 * kPage), 1000);
  EXPECT_EQ(context(kWeights + 16 * kPage - 1), 960);
  EXPECT_EQ(context(kWeights + 16 * kPage, 3), 320);
  EXPECT_EQ(context(kWeights + kPage), 64);
  EXPECT_FAILURE(context(kWeights + kPage - 1), "node 0 needs 1.2 GB");
}

TEST(FitLimits, TheFullestNodeOrTheSharedTotalDecides) {
  const std::vector<ProgramCost> ranks = costs(qwen(), {2, 1, {1, 3}});
  EXPECT_EQ(fit_limits(ranks, 40960, 1, {}, {ranks[1].weight_bytes() + 3 * kPage, false}).context, 4 * 64);
  EXPECT_FAILURE(fit_limits(ranks, 40960, 1, {}, {500'000'000, false}), "node 1 needs");
  EXPECT_EQ(fit_limits(ranks, 40960, 1, {}, {kWeights + 2 * kGains + 3 * kPage, true}).context, 3 * 64);
  EXPECT_FAILURE(fit_limits(ranks, 40960, 1, {}, {1'000'000'000, true}), "this machine's nodes need");
}

TEST(FitLimits, SnapshotsTakeAtMostAThirdOfTheFreeMemory) {
  const std::vector<ProgramCost> ranks = costs(R"({"model_type": "qwen3_5_text", "vocab_size": 32, "hidden_size": 32,
      "num_hidden_layers": 2, "full_attention_interval": 2, "intermediate_size": 32, "num_attention_heads": 2,
      "num_key_value_heads": 1, "head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 2,
      "linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_conv_kernel_dim": 4,
      "max_position_embeddings": 512})");
  const auto snapshots = [&](size_t spare_states) {
    const uint64_t least = ranks[0].weight_bytes() + ranks[0].page_bytes(PagePool::full) + ranks[0].state_bytes();
    return fit_limits(ranks, 512, 1, {.snapshots = 32}, {least + spare_states * ranks[0].state_bytes()}).snapshots;
  };
  EXPECT_EQ(snapshots(1000), 32);
  EXPECT_EQ(snapshots(20), 6);
  EXPECT_EQ(snapshots(1), 1);
}

TEST(FitLimits, StepsHoldTheChunkAndTheBatch) {
  const auto limits = [ranks = costs(kWindowed)](const Workload& workload, size_t context = 10'000) {
    return fit_limits(ranks, context, 1, workload, {UINT64_MAX, true});
  };
  EXPECT_EQ(limits({.step_tokens = 30}).tokens, 30);
  EXPECT_EQ(limits({.step_tokens = 30}).output_rows, 1);
  EXPECT_EQ(limits({.step_tokens = 30, .all_logits = true}).output_rows, 30);
  EXPECT_EQ(limits({.sequences = 40, .step_tokens = 30}).tokens, 40);
  EXPECT_EQ(limits({.step_tokens = 1'000'000}).tokens, 10'000);
  // 99 earlier tokens and a chunk of 31 can lie on four pages.
  EXPECT_THAT(limits({.sequences = 2, .step_tokens = 31}).pages, ElementsAre(2 * 157, 2 * 4));
  EXPECT_THAT(limits({.step_tokens = 31}, 100).pages, ElementsAre(2, 2));
  EXPECT_THAT(limits({.step_tokens = 31, .snapshots = 4}, 100).pages, ElementsAre(2, 2));
}

}  // namespace
}  // namespace yoke

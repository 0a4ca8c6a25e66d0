// What the cache holds and copies, by MLX's own count of its memory.
#include <gmock/gmock.h>
#include <mlx/memory.h>
#include <mlx/stream.h>

#include <numeric>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

namespace mx = ::mlx::core;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<uint32_t> pages(Range numbers) {
  std::vector<uint32_t> all(numbers.size());
  std::iota(all.begin(), all.end(), numbers.begin);
  return all;
}

// One head of attention, whose cache takes nearly all of the memory.
class CacheMemory : public testing::Test {
 public:
  static constexpr size_t kWidth = 60, kTokenBytes = 2 * kWidth * sizeof(float);

  Value attention(size_t window) {
    const Value in = t.random_input(kWidth);
    return t.builder.attention({{}, in, in, t.random_input(kWidth), kWidth, 1, 0, 0.01F, window});
  }

  void start(size_t window) {
    mx::set_cache_limit(0);  // Or an array may be given a used buffer that is larger than it needs.
    mx::clear_cache();
    alone.connect({alone.address()});
    const StepLimits limits{.tokens = 128, .output_rows = 1, .sequences = 2, .context = 100'000, .pages = {256, 256}};
    backend = targets()[0].make(t.program_that_returns(attention(window)), t.weights, {limits, true}, alone);
    bytes_at_start = mx::get_active_memory();
  }

  void command(std::vector<CacheCommand> commands) { backend->run({std::move(commands), {}}, result); }

  void prefill(Range positions, SequenceId id = 0) {
    for (auto position = static_cast<uint32_t>(positions.begin); position < positions.end; position += 128) {
      const std::vector<TokenId> tokens(std::min<size_t>(128, positions.end - position));
      backend->run({{}, {{id, position, tokens, Output::none}}}, result);
    }
  }

  // Each token is the last one's sample, so the back end runs ahead.
  void decode(uint32_t position) {
    const TokenId token = result.samples.empty() ? 0 : result.samples[0];
    backend->run({{}, {{0, position, {token}, Output::sample}}}, result);
  }

  size_t tokens_held() {
    mx::synchronize();
    return (mx::get_active_memory() - bytes_at_start) / kTokenBytes;
  }

  Trial t;
  Group alone{GroupOptions()};
  std::unique_ptr<Backend> backend;
  StepResult result;
  size_t bytes_at_start = 0;
};

// A copy of the keys or of the values would add half to the peak.
TEST_F(CacheMemory, DecodingCopiesOnlyToGrowAndThatComesToAConstantForEachToken) {
  start(0);
  prefill({0, 1000});
  size_t copied_tokens = 0, copies = 0;
  for (uint32_t position = 1000; position < 6000; ++position) {
    const size_t before = tokens_held();
    mx::reset_peak_memory();
    decode(position);
    const size_t after = tokens_held();
    if ((mx::get_peak_memory() - bytes_at_start) / kTokenBytes < before * 5 / 4) continue;
    ASSERT_GT(after, before + 200) << "at position " << position;
    copied_tokens += position;
    ++copies;
  }
  EXPECT_GT(copies, 0);
  EXPECT_LT(copied_tokens, 9 * 5000);
  EXPECT_LT(tokens_held(), 6000 * 9 / 8 + kPageTokens);
  command({FreeSequence{0}});
  EXPECT_EQ(tokens_held(), 0);
}

TEST_F(CacheMemory, PagesOutliveTheirSequenceAndGoWhenTheyAreGivenToAnother) {
  start(0);
  command({AssignPages{0, PagePool::full, 0, pages({0, 40})}});
  prefill({0, 40 * kPageTokens});
  command({FreeSequence{0}});
  EXPECT_THAT(tokens_held() / kPageTokens, testing::AllOf(testing::Ge(40), testing::Le(45)));
  command({AssignPages{1, PagePool::full, 0, pages({10, 40})}});
  EXPECT_EQ(tokens_held() / kPageTokens, 10);
}

TEST_F(CacheMemory, AConversationThatResumesIsHeldOnce) {
  start(0);
  command({AssignPages{0, PagePool::full, 0, pages({0, 41})}});
  prefill({0, 2600});
  std::vector<uint32_t> resumed = pages({0, 41});
  resumed.back() = 99;
  command({FreeSequence{0}, CopyBlock{Store::full_pages, 40, 99}, AssignPages{1, PagePool::full, 0, resumed, true}});
  prefill({2600, 2610}, 1);
  EXPECT_EQ(tokens_held() / kPageTokens, 41 + 41 / 8 + 1);  // With room to grow, and the old last page.
}

TEST_F(CacheMemory, PagesThatTwoSequencesHadAreHeldOnceWhenTheLaterEnds) {
  start(0);
  command({AssignPages{0, PagePool::full, 0, pages({0, 41})}});
  prefill({0, 2600});
  command({AssignPages{1, PagePool::full, 0, pages({0, 40}), true}, AssignPages{1, PagePool::full, 40, {99}}});
  prefill({2560, 2570}, 1);
  const size_t both = tokens_held() / kPageTokens;
  command({FreeSequence{1}});
  EXPECT_EQ(tokens_held() / kPageTokens, both - (40 + 41 / 8));  // Only its own page is left of it.
}

TEST_F(CacheMemory, AWindowDoesNotGrowAndRefusesWhatItLacks) {
  start(70);
  for (uint32_t position = 0; position < 2000; position += 100) {
    prefill({position, position + 100});
    EXPECT_LE(tokens_held() / kPageTokens, 8);
  }
  EXPECT_THAT([&] { decode(1000); }, ThrowsMessage<Error>(HasSubstr("needs the keys from position 896 on")));
  EXPECT_THAT([&] { decode(2001); }, ThrowsMessage<Error>(HasSubstr("only up to 2000")));
}

// The head holds the page of positions 320 to 383 until position 453, so it may go back as far as 389.
TEST_F(CacheMemory, AWindowResumesWhereverItsPagesWould) {
  Script script = Script(Trial::kTokens, 70).add_chunks({64, 256, 1, 127, 300});
  script.add({{0, 389, 2}});
  t.check(attention(70), script);
}

TEST_F(CacheMemory, ASavedBlockOfAnotherSizeIsRefused) {
  start(0);
  const auto import = [&] { command({ImportBlock{Store::full_pages, 0, {"short"}}}); };
  EXPECT_THAT(import, ThrowsMessage<Error>(HasSubstr("has 5 bytes; expected 30720")));
}

}  // namespace
}  // namespace yoke

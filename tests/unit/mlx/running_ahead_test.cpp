// Decoding that is interrupted in every way, while the back end has already started the Step that it expected.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "oracle/tiny_models.h"
#include "unit/cpu/trial.h"

namespace yoke {
namespace {

constexpr StepLimits kAheadLimits{
    .tokens = 128, .output_rows = 128, .sequences = 2, .context = 384, .pages = {18, 18}, .snapshots = 1};
constexpr uint32_t kSnapshotEntry = 2, kEntries = 6;

// Gives each Step to MLX and to the oracle, and compares them.
class Twins {
 public:
  Twins(const Program& program, const WeightSource& weights) {
    group_.connect({group_.address()});
    found_ = targets()[0].make(program, weights, {kAheadLimits, true}, group_);
    expected_ = oracle_target().make(program, weights, {kAheadLimits, true}, group_);
  }

  // Sequence i has the pages from i * kEntries on.
  void assign(SequenceId id, bool filled) {
    std::vector<uint32_t> pages(kEntries);
    for (uint32_t i = 0; i < kEntries; ++i) pages[i] = id * kEntries + i;
    for (const PagePool pool : {PagePool::full, PagePool::window}) {
      commands.emplace_back(AssignPages{id, pool, 0, pages, filled});
    }
  }

  void prefill(SequenceId id, size_t count) {
    assign(id, false);
    positions[id] = 0;
    std::vector<TokenId> prompt(count);
    for (TokenId& token : prompt) token = static_cast<TokenId>(dice_.below(50));
    run({{id, 0, prompt, Output::sample}});
  }

  void decode(const std::vector<SequenceId>& ids, size_t steps) {
    for (size_t step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      std::vector<SequenceStep> sequences;
      for (const SequenceId id : ids) {
        sequences.push_back({id, positions[id], {last[id]}, Output::sample, sampling});
        sequences.back().wants_logprobs = wants_logprobs;
      }
      run(sequences);
    }
  }

  void run(const std::vector<SequenceStep>& sequences) {
    const Step step{std::exchange(commands, {}), sequences};
    kAheadLimits.check(step);
    StepResult found, expected;
    found_->run(step, found);
    expected_->run(step, expected);
    ASSERT_EQ(found.samples, expected.samples);
    for (size_t i = 0; i < sequences.size(); ++i) {
      positions[sequences[i].sequence] += sequences[i].tokens.size();
      last[sequences[i].sequence] = found.samples[i];
      if (!sequences[i].wants_logprobs) continue;
      EXPECT_NEAR(found.logprobs.at(i).sampled, expected.logprobs[i].sampled, 1e-4) << "at " << sequences[i].position;
    }
  }

  std::vector<CacheCommand> commands;  // For the next Step.
  std::array<uint32_t, 2> positions{};
  std::array<TokenId, 2> last{};
  Sampling sampling;
  bool wants_logprobs = true;

 private:
  Dice dice_;
  Group group_{GroupOptions()};
  std::unique_ptr<Backend> found_, expected_;
};

void interrupt_in_every_way(Twins& twins) {
  twins.sampling = {.temperature = 1, .seed = 5};
  twins.prefill(0, 58);
  twins.decode({0}, 8);

  twins.last[0] = (twins.last[0] + 1) % 50;
  twins.decode({0}, 3);

  twins.prefill(1, 9);
  twins.decode({0, 1}, 3);
  twins.decode({1, 0}, 3);
  twins.decode({0}, 3);

  // A snapshot is of what the head knows, and not of the Step that is ahead.
  twins.commands = {CopyBlock{Store::states, 0, kSnapshotEntry}, FreeSequence{1}};
  for (const Store store : {Store::full_pages, Store::window_pages}) {
    for (const uint32_t page : {0, 1}) twins.commands.emplace_back(CopyBlock{store, page, kEntries + page});
  }
  twins.positions[1] = twins.positions[0];
  twins.run({});
  twins.decode({0}, 3);
  twins.commands = {CopyBlock{Store::states, kSnapshotEntry, 1}};
  twins.assign(1, true);
  twins.decode({1}, 3);

  // The same slot, position and token, but another past.
  twins.commands = {FreeSequence{1}, CopyBlock{Store::states, 0, 1}};
  for (const Store store : {Store::full_pages, Store::window_pages}) {
    twins.commands.emplace_back(CopyBlock{store, 1, kEntries + 1});
  }
  twins.assign(1, true);
  twins.decode({1}, 3);

  // Between choices that need the whole row and those that the device makes.
  twins.sampling = {};
  twins.wants_logprobs = false;
  twins.decode({1}, 3);
  twins.sampling = {.temperature = 1, .top_p = 0.9F, .seed = 6};
  twins.wants_logprobs = true;
  twins.decode({1}, 3);
}

TEST(RunningAhead, ChangesNoResult) {
  for (const std::string& config : tiny_configs()) {
    SCOPED_TRACE(config);
    const RandomModel tiny(config);
    Twins twins(tiny.whole_program(), *tiny.weights);
    interrupt_in_every_way(twins);
  }
}

TEST(RunningAhead, ThroughTheGrowthOfTheCacheToTheEndOfTheContext) {
  const RandomModel tiny(tiny_dense_configs()[2]);  // It has layers with and without a window.
  Twins twins(tiny.whole_program(), *tiny.weights);
  twins.sampling = {.temperature = 1, .seed = 5};
  twins.prefill(0, 60);
  twins.decode({0}, kAheadLimits.context - 60);
}

TEST(Greedy, OnTheDeviceTakesTheLowerOfTwoIdsAndNoticesOneFaultyLogit) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Trial t;
  const Value logits = t.input(300, [&](size_t token, size_t column) {
    if (token % 4 == 3) return -kInfinity;
    if (column == 200 + token) return std::array{1.0F, std::nanf(""), kInfinity}[token % 4];
    return column == 100 + token ? 1.0F : 0.0F;
  });
  Script script(Trial::kTokens);
  for (TokenId token = 0; token < 4; ++token) script.add({{0, 0, 1, Output::sample}}).sequences[0].tokens = {token};
  t.check(logits, script);
}

}  // namespace
}  // namespace yoke

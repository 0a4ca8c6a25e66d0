// Sharing, copying, exporting and importing blocks, against the oracle running the same tokens straight through.
#include <gtest/gtest.h>

#include "oracle/tiny_models.h"
#include "unit/cpu/comparison.h"

namespace yoke {
namespace {

constexpr StepLimits kLimits{
    .tokens = 128, .output_rows = 128, .sequences = 2, .context = 256, .pages = {6, 6}, .snapshots = 1};
constexpr uint32_t kSnapshot = 2, kFork = 90;  // In the middle of the second page.

Step with_pages(SequenceId sequence, const std::vector<uint32_t>& pages, bool filled) {
  return {{AssignPages{sequence, PagePool::full, 0, pages, filled},
           AssignPages{sequence, PagePool::window, 0, pages, filled}}};
}

SequenceStep tokens(SequenceId sequence, uint32_t position, size_t count, uint64_t seed) {
  Dice dice(seed);
  SequenceStep entry{sequence, position, std::vector<TokenId>(count), Output::logits};
  for (TokenId& token : entry.tokens) token = static_cast<TokenId>(dice.below(90));
  return entry;
}

class Runner {
 public:
  Runner(const Target& target, const RandomModel& tiny) {
    group_.connect({group_.address()});
    backend_ = target.make(tiny.whole_program(), *tiny.weights, {kLimits, target.precise, target.threads}, group_);
  }

  StepResult operator()(const Step& step) {
    kLimits.check(step);
    StepResult result;
    backend_->run(step, result);
    return result;
  }

 private:
  Group group_{GroupOptions()};
  std::unique_ptr<Backend> backend_;
};

TEST(CacheCommands, ASequenceResumesFromSharedCopiedAndImportedBlocks) {
  std::vector<Target> chosen = targets();
  std::erase_if(chosen, [](const Target& target) { return !target.precise; });
  chosen.push_back(oracle_target());
  for (const std::string& config : tiny_configs()) {
    SCOPED_TRACE(config);
    const RandomModel tiny(config);
    Runner straight(oracle_target(), tiny);
    straight({{}, {tokens(0, 0, kFork, 1)}});
    const StepResult expected = straight({{}, {tokens(0, kFork, 5, 2)}});

    for (const Target& target : chosen) {
      Runner first(target, tiny), second(target, tiny);
      first({with_pages(0, {0, 1}, false).cache_commands, {tokens(0, 0, kFork, 1)}});
      first({{CopyBlock{Store::states, 0, kSnapshot}}, {tokens(0, kFork, 20, 3)}});
      first({{FreeSequence{0}, CopyBlock{Store::full_pages, 1, 4}, CopyBlock{Store::window_pages, 1, 4},
              CopyBlock{Store::states, kSnapshot, 1}}});
      const StepResult forked = first({with_pages(1, {0, 4}, true).cache_commands, {tokens(1, kFork, 5, 2)}});
      expect_results(target, {forked}, {expected}, kTight);

      for (const Store store : {Store::full_pages, Store::window_pages}) {
        const StepResult pages = first({{ExportBlock{store, 0}, ExportBlock{store, 1}}});
        second({{ImportBlock{store, 5, {pages.blocks.at(0)}}, ImportBlock{store, 3, {pages.blocks.at(1)}}}});
      }
      second({{ImportBlock{Store::states, 0, first({{ExportBlock{Store::states, kSnapshot}}}).blocks}}});
      const StepResult imported = second({with_pages(0, {5, 3}, true).cache_commands, {tokens(0, kFork, 5, 2)}});
      expect_results(target, {imported}, {expected}, kTight);
    }
  }
}

}  // namespace
}  // namespace yoke

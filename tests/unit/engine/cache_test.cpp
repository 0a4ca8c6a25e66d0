// The prefix cache, in memory and on disk, on a model that is a hash.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "oracle/dice.h"
#include "unit/engine/rig.h"
#include "unit/scratch_folder.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;

// At most so many tokens before the end of the previous prompt are computed again.
constexpr size_t kFileHeader = 16;

TEST(PrefixCache, AttentionResumesAtAnyToken) {
  for (const CacheTraits& traits : {kDense, kUnshared}) {
    Rig rig({traits});
    const Tokens prompt = counting(100);
    EXPECT_EQ(rig.computed({prompt, 5}), 100);
    EXPECT_EQ(rig.computed({prompt + continuation(prompt, 5) + Tokens{7, 8}, 5}), 3);  // The last sample never ran.
    EXPECT_EQ(rig.computed({prompt, 5}), 1);
    EXPECT_EQ(rig.computed({counting(30) + counting(50), 5}), 50);
    EXPECT_EQ(rig.computed({prompt + counting(9), 5}), 9);
    EXPECT_EQ(rig.computed({.prompt = prompt, .max_tokens = 5, .reuse_cache = false}), 100);
  }
}

TEST(PrefixCache, AConversationThatFillsThePoolIsStillReused) {
  for (const CacheTraits& traits : {kDense, kWindowed, kRecurrent, kUnshared}) {
    Rig rig({.traits = traits, .sequences = 1, .pages = 5});
    const Tokens prompt = counting(290);
    rig.computed({prompt, 5});
    EXPECT_EQ(rig.computed({prompt + continuation(prompt, 5) + counting(9), 5}), 10);
  }
}

TEST(PrefixCache, APrefixThatARankCopiesIsComputedOnceAndCountedForEachSequence) {
  for (const CacheTraits& traits : {kDense, kUnshared}) {
    Rig rig({.traits = traits, .pages = 25});
    const Tokens common = counting(10 * kPageTokens);
    for (TokenId i = 1; i <= 4; ++i) rig.scheduler.add({common + counting(3, 5000 * i), 30});
    size_t most_running = 0, most_pinned = 0;
    while (rig.turn()) {
      most_running = std::max<size_t>(most_running, rig.scheduler.counters().running_requests);
      most_pinned = std::max(most_pinned, rig.scheduler.cache().pool(Store::full_pages).pinned());
    }
    rig.audit();
    EXPECT_EQ(most_running, traits.shares_pages ? 4 : 2);
    EXPECT_EQ(most_pinned, traits.shares_pages ? 10 + 4 : 2 * 11);
    EXPECT_EQ(rig.scheduler.counters().prefilled_tokens, common.size() + 4 * 3);
    for (TokenId i = 1; i <= 4; ++i) {
      EXPECT_EQ(rig.outcomes[i].tokens, continuation(common + counting(3, 5000 * i), 30));
    }
  }
}

class EveryModel : public testing::TestWithParam<CacheTraits> {};
INSTANTIATE_TEST_SUITE_P(Caches, EveryModel, testing::Values(kDense, kWindowed, kRecurrent));

TEST_P(EveryModel, ConversationsSurviveRewrittenRepliesAndSideRequests) {
  Rig rig({.traits = GetParam(), .pages = 1000, .snapshots = 16});
  std::array<Tokens, 3> prompts;
  for (size_t i = 0; i < prompts.size(); ++i)
    rig.computed({prompts[i] = counting(1000, 2000 * static_cast<int>(i)), 30});
  for (TokenId turn = 0; turn < 30; ++turn) {
    for (Tokens& prompt : prompts) {
      const Tokens reply = continuation(prompt, 30), message = counting(70, turn);
      if (turn % 3 == 0) {
        EXPECT_EQ(rig.computed({prompt = prompt + reply + message, 30}), 71);
      } else if (turn % 3 == 1) {  // The reply's arguments come back in another order.
        EXPECT_LE(rig.computed({prompt = prompt + without_last(reply, 9) + message, 30}), kFileHeader + 21 + 70);
      } else {  // Its reasoning is dropped, with the end of its header.
        EXPECT_LE(rig.computed({prompt = without_last(prompt, 3) + message, 30}), kFileHeader + 70);
      }
    }
    rig.computed({counting(40, 9000 + turn), 3});
  }
}

TEST_P(EveryModel, AChangeLateInALongReplyOrPromptCostsABoundedTail) {
  Rig rig({.traits = GetParam(), .snapshots = 16});
  const Tokens prompt = counting(7000);
  rig.computed({prompt, 900});
  EXPECT_LE(rig.computed({prompt + continuation(prompt, 700) + Tokens{0}, 1}), 256 + 1);
  EXPECT_LE(rig.computed({counting(5000) + counting(50), 1}), 2048 + 50);
  EXPECT_EQ(rig.computed({counting(5000) + counting(50, 2), 1}), 50);  // The place where they part is now known.
}

TEST_P(EveryModel, AHintMakesTheSystemTextReusableAtOnce) {
  Rig rig({GetParam()});
  rig.computed({.prompt = counting(333) + counting(700), .max_tokens = 5, .branch_points = {333, 0, 99999}});
  EXPECT_EQ(rig.computed({counting(333) + counting(20, 7), 5}), 20);
}

TEST_P(EveryModel, ARetryResumesACancelledPrefill) {
  Rig rig({GetParam()});
  const Request request{counting(3000), 5};
  for (int attempt = 0; attempt < 3; ++attempt) {
    const RequestId id = rig.scheduler.add(request);
    rig.turns(4);
    rig.scheduler.cancel(id);
  }
  EXPECT_LT(rig.computed(request), 3000 - 12 * 128);
  EXPECT_EQ(rig.scheduler.counters().prefilled_tokens, 3000);
}

TEST_P(EveryModel, ConcurrentRequestsComputeAndHoldTheirCommonPrefixOnce) {
  Rig rig({.traits = GetParam(), .pages = 32});
  for (TokenId i = 1; i <= 4; ++i) {
    rig.scheduler.add({counting(1000) + counting(30, i), 50});
    if (i == 2) rig.turns(2);
  }
  rig.turns(20);
  EXPECT_EQ(rig.scheduler.counters().running_requests, 4);
  rig.finish();
  EXPECT_EQ(rig.scheduler.counters().prefilled_tokens, 1000 + 4 * 30);
  for (TokenId i = 1; i <= 4; ++i)
    EXPECT_EQ(rig.outcomes[i].tokens, continuation(counting(1000) + counting(30, i), 50));
}

TEST_P(EveryModel, TheLeastRecentConversationGivesWay) {
  Rig rig({.traits = GetParam(), .pages = 20, .snapshots = 16});
  const Tokens first = counting(400), second = counting(400, 1000), third = counting(400, 2000);
  for (const Tokens& prompt : {first, second, first, third}) rig.computed({prompt, 1});
  EXPECT_LE(rig.computed({first, 1}), kFileHeader);
  EXPECT_GT(rig.computed({second, 1}), 1);
  EXPECT_GT(rig.scheduler.counters().evictions, 0);
}

TEST(PrefixCache, ALongConversationDoesNotCrowdOutAnotherOnesSnapshot) {
  Rig rig({kRecurrent});
  const Tokens idle = counting(1500, 50000);
  rig.computed({idle, 5});
  Tokens busy;
  for (TokenId turn = 0; turn < 20; ++turn) rig.computed({busy = busy + counting(40, turn), 5});
  EXPECT_LE(rig.computed({idle, 5}), kFileHeader);
}

TEST(PrefixCache, PromptsThatPartAtNearlyOnePlaceShareASnapshotAndLeaveChunksWhole) {
  Rig rig({.traits = kRecurrent, .chunk = 8192, .pages = 1000});
  rig.scheduler.add({.prompt = counting(3000), .max_tokens = 1, .branch_points = {1000}});
  for (TokenId i = 1; i <= 30; ++i) rig.scheduler.add({counting(1000 + i) + Tokens{0}, 1});
  rig.finish();
  std::vector<size_t> chunks;
  for (size_t i = 0; i < 3; ++i) {
    for (const SequenceStep& each : rig.steps.at(i).sequences) {
      if (each.sequence == 0) chunks.push_back(each.tokens.size());
    }
  }
  EXPECT_THAT(chunks, testing::ElementsAre(1000, 2000 - kFileHeader, kFileHeader));
  for (TokenId i = 1; i <= 30; ++i) {
    EXPECT_EQ(rig.outcomes[i + 1].tokens, continuation(counting(1000 + i) + Tokens{0}, 1));
  }
}

struct DiskRig : Rig {
  DiskRig(const RigOptions& options, const ScratchFolder& folder, uint64_t bytes = 1 << 20, std::string model = "a")
      : Rig(options) {
    scheduler.keep_on_disk({folder.path, bytes, std::move(model), 1, {256, 256, 256}});
  }
};

uint64_t bytes_in(const ScratchFolder& folder) {
  uint64_t bytes = 0;
  for (const fs::path& file : folder.files()) bytes += fs::file_size(file);
  return bytes;
}

TEST_P(EveryModel, TheDiskOutlivesTheProcessButServesNoOtherModel) {
  const ScratchFolder folder;
  const Tokens prompt = counting(500), next = prompt + continuation(prompt, 9) + counting(20);
  DiskRig({GetParam()}, folder).computed({prompt, 9});
  EXPECT_EQ(DiskRig({GetParam()}, folder, 1 << 20, "b").computed({next, 5}), next.size());
  DiskRig rig({GetParam()}, folder);
  EXPECT_EQ(rig.computed({next, 5}), 21);
  EXPECT_EQ(rig.scheduler.counters().disk_tokens_read, 508);
  EXPECT_LE(rig.computed({without_last(prompt, 3) + counting(20), 5}), kFileHeader + 20);
}

TEST_P(EveryModel, AnyDamagedFileGivesACleanRecomputeAndIsReplaced) {
  const ScratchFolder original;
  const Request request{counting(200), 1};
  DiskRig({GetParam()}, original).computed(request);
  size_t damages = 0, recomputes = 0;
  for (const fs::path& file : original.files()) {
    if (file.filename() == "lock") continue;
    const ScratchFolder folder;
    fs::copy(original.path, folder.path);
    const fs::path victim = folder.path / file.filename();
    const uint64_t size = fs::file_size(victim);
    switch (damages++ % 4) {
      case 0:
        std::fstream(victim).seekp(static_cast<int>(size - 9)).put('\x55');
        break;
      case 1:
        fs::resize_file(victim, size / 2);
        break;
      case 2:
        std::fstream(victim).seekp(6).put('\x02');
        break;  // Another version.
      default:
        fs::remove(victim);
    }
    recomputes += DiskRig({GetParam()}, folder).computed(request) == 200 ? 1 : 0;
    EXPECT_LE(DiskRig({GetParam()}, folder).computed(request), kFileHeader) << file;
  }
  EXPECT_GE(recomputes, 3);
}

TEST_P(EveryModel, TheFolderStaysWithinItsSizeAndKeepsTheNewest) {
  const ScratchFolder folder;
  for (const uint64_t limit : {30'000, 15'000}) {
    DiskRig rig({GetParam()}, folder, limit);
    for (TokenId i = 0; i < 9; ++i) {
      rig.computed({counting(300, i), 1});
      rig.scheduler.flush_disk();
      EXPECT_LE(bytes_in(folder), limit);
      EXPECT_EQ(bytes_in(folder), rig.scheduler.counters().disk_bytes);
    }
  }
  EXPECT_LE(DiskRig({GetParam()}, folder).computed({counting(300, 8), 1}), kFileHeader);
  EXPECT_EQ(DiskRig({GetParam()}, folder, 100).computed({counting(300, 8), 1}), 300);
  EXPECT_EQ(bytes_in(folder), 0);
}

TEST(DiskCache, AGrowingConversationWritesOnlyItsNewPages) {
  const ScratchFolder folder;
  DiskRig rig({}, folder);
  rig.computed({counting(640), 1});
  rig.scheduler.flush_disk();
  std::map<fs::path, fs::file_time_type> times;
  for (const fs::path& file : folder.files(".kv-page")) times[file] = fs::last_write_time(file);
  rig.computed({counting(700), 1});
  rig.scheduler.flush_disk();
  for (const auto& [file, time] : times) EXPECT_TRUE(fs::last_write_time(file) == time);
  EXPECT_EQ(folder.files(".kv-page").size(), 11);
  EXPECT_EQ(folder.files(".kv-prefix").size(), 1);
}

TEST(DiskCache, WritingIsATrickleWhileAStreamDecodes) {
  const ScratchFolder folder;
  Rig rig;
  rig.scheduler.keep_on_disk({folder.path, 1 << 30, "a", 1, {4 << 20}});
  rig.scheduler.add({{1}, 200});
  rig.scheduler.add({counting(2000, 5), 1});
  while (!rig.outcomes[1].finished) rig.turn();
  rig.scheduler.flush_disk();
  EXPECT_THAT(folder.files(".kv-page").size(), testing::AllOf(testing::Ge(5), testing::Le(200 / 16)));
  rig.finish();
  rig.scheduler.flush_disk();
  EXPECT_EQ(folder.files(".kv-prefix").size(), 2);
}

TEST(DiskCache, ALargeStateDoesNotMakeThePagesGoInBursts) {
  const ScratchFolder folder;
  Rig rig({kRecurrent});
  rig.scheduler.keep_on_disk({folder.path, 1 << 30, "a", 1, {4 << 20, 0, 32 << 20}});
  rig.scheduler.add({{1}, 200});
  rig.scheduler.add({counting(2000, 5), 1});
  while (!rig.outcomes[1].finished) rig.turn();
  const auto is_export = [](const CacheCommand& command) { return std::holds_alternative<ExportBlock>(command); };
  ptrdiff_t most = 0;
  for (const Step& step : rig.steps) most = std::max(most, std::ranges::count_if(step.cache_commands, is_export));
  EXPECT_EQ(most, 1);
}

TEST(DiskCache, ARestoreWaitsForPagesThatItCannotShare) {
  const ScratchFolder folder;
  const RigOptions options{.traits = {.window = 2000}, .pages = 24};
  DiskRig(options, folder).computed({counting(1100), 1});
  DiskRig rig(options, folder);
  rig.scheduler.add({counting(1000) + Tokens{0}, 20});
  rig.turns(5);
  rig.scheduler.add({counting(1110), 5});
  rig.finish();
  EXPECT_EQ(rig.outcomes[1].tokens, continuation(counting(1000) + Tokens{0}, 20));
  EXPECT_EQ(rig.outcomes[2].tokens, continuation(counting(1110), 5));
}

// While it lives, no file can be written past a size.
struct FullDisk {
  explicit FullDisk(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit lowered{bytes, limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
  }

  rlimit limit{};
  void (*handler)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

TEST(DiskCache, AFullDiskLosesNothingThatWasSavedAndIsUsedOnceItHasRoom) {
  for (const rlim_t bytes : {100, 1000}) {  // Too little for a page, or only for the list of them.
    const ScratchFolder folder;
    DiskRig({}, folder).computed({counting(640), 1});
    {
      const FullDisk full(bytes);
      DiskRig({}, folder).computed({counting(900), 1});
    }
    {
      DiskRig rig({}, folder);
      {
        const FullDisk full(bytes);
        EXPECT_EQ(rig.computed({counting(900), 1}), 900 - 640);
        rig.scheduler.flush_disk();
      }
      EXPECT_EQ(rig.scheduler.counters().disk_bytes, bytes_in(folder));
      rig.computed({counting(1000), 1});
    }
    EXPECT_EQ(DiskRig({}, folder).computed({counting(1001), 1}), 1);
  }
}

TEST(DiskCache, StartsNothingThatWouldFillTheDisk) {
  const ScratchFolder folder;
  Rig rig;
  rig.scheduler.keep_on_disk({folder.path, UINT64_MAX, "a", 1, {fs::space(ScratchFolder::parent()).capacity}});
  rig.computed({counting(10), 1});
  EXPECT_EQ(rig.scheduler.counters().disk_bytes_written, 0);
}

TEST(DiskCache, LeavesOtherFilesAloneAndRefusesAFolderThatItCannotHave) {
  const ScratchFolder folder;
  fs::create_directories(folder.path);
  const fs::path notes = folder.path / "notes.kv-page",
                 partial = folder.path / (hex_digest({}) + ".kv-page.1-0.partial");
  for (const fs::path& file : {notes, partial}) std::ofstream(file) << "text";
  DiskRig rig({}, folder);
  rig.scheduler.flush_disk();
  EXPECT_TRUE(fs::exists(notes));
  EXPECT_FALSE(fs::exists(partial));
  EXPECT_FAILURE(DiskRig({}, folder), "another server keeps its cache in");
  EXPECT_FAILURE(Rig().scheduler.keep_on_disk({notes / "below"}), "cannot keep a cache in");
}

// Requests arrive at any time, begin with part of an earlier one, and end in every way.
void run_random_traffic(Rig& rig, Dice& dice, std::vector<Tokens>& seen) {
  std::map<RequestId, Tokens> expected;
  std::set<RequestId> cancelled;
  for (TokenId i = 0; i < 25; ++i) {
    Tokens prompt = seen[seen.size() - 1 - dice.below(std::min<size_t>(seen.size(), 6))];
    if (dice.below(2) == 0) prompt.resize(dice.below(prompt.size() + 1));
    prompt = prompt + counting(dice.from_to(prompt.empty() ? 1 : 0, dice.below(2) == 0 ? 9 : 200), i * 100);
    prompt.resize(std::min(prompt.size(), rig.limits.context));
    const size_t count =
        std::min(dice.from_to(1, dice.below(2) == 0 ? 300 : 30), rig.limits.context + 1 - prompt.size());
    Tokens reply = continuation(prompt, count);
    seen.push_back(prompt + reply);
    Request request{
        .prompt = prompt, .max_tokens = count, .reuse_cache = dice.below(9) != 0, .branch_points = {dice.below(400)}};
    if (dice.below(2) == 0) {
      request.max_tokens = 999, request.stop_tokens = {reply.back()};
      reply.erase(std::ranges::find(reply, reply.back()), reply.end());
    }
    const RequestId id = rig.scheduler.add(request);
    expected[id] = reply;
    rig.turns(dice.below(dice.below(2) == 0 ? 3 : 40));
    if (dice.below(4) == 0) rig.scheduler.cancel(*cancelled.insert(id - dice.below(3)).first);
  }
  rig.finish();
  for (auto& [id, reply] : expected) {
    if (cancelled.contains(id)) reply.resize(std::min(reply.size(), rig.outcomes[id].tokens.size()));
    ASSERT_TRUE(rig.outcomes[id].finished);
    ASSERT_EQ(rig.outcomes[id].tokens, reply) << "request " << id;
  }
}

TEST(PrefixCache, RandomTrafficMatchesPlainGeneration) {
  uint64_t preemptions = 0, cached = 0, from_disk = 0;
  for (uint64_t trial = 0; trial < 200 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Dice dice(trial);
    const CacheTraits traits{dice.below(2) == 0 ? 0 : dice.from_to(1, 200), dice.below(2) == 0, dice.below(3) != 0};
    const RigOptions options{traits,        dice.from_to(6, 200), dice.from_to(1, 6), dice.from_to(1, 30),
                             dice.below(7), dice.from_to(1, 4)};
    const bool uses_disk = trial % 4 == 0;
    const ScratchFolder folder;
    std::vector<Tokens> seen(1);
    for (int life = 0; life < (uses_disk ? 2 : 1); ++life) {
      Rig rig(options);
      if (uses_disk) rig.scheduler.keep_on_disk({folder.path, dice.from_to(1000, 60'000), "a", 1, {256, 256, 256}});
      run_random_traffic(rig, dice, seen);
      const Counters counters = rig.scheduler.counters();
      preemptions += counters.preemptions, cached += counters.cached_tokens, from_disk += counters.disk_tokens_read;
    }
  }
  EXPECT_GT(preemptions, 50);
  EXPECT_GT(std::min(cached, from_disk), 5000);
}

}  // namespace
}  // namespace yoke

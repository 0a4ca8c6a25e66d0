#include "engine/page_accounts.h"

#include <numeric>

#include "base/range.h"
#include "oracle/failure.h"
#include "unit/engine/paged_model.h"

namespace yoke {
namespace {

using testing::ElementsAre;

std::vector<uint32_t> extend(PageAccounts& accounts, SequenceId sequence, size_t position, size_t count) {
  Step step;
  accounts.extend(sequence, position, count, step);
  return step.cache_commands.empty() ? std::vector<uint32_t>() : std::get<AssignPages>(step.cache_commands[0]).pages;
}

TEST(PageAccounts, GivesPagesAsNeededAndUsedOnesFirst) {
  PageAccounts accounts({.sequences = 2, .pages = {5, 0}}, 0);
  EXPECT_THAT(extend(accounts, 0, 0, 63), ElementsAre(0));
  EXPECT_THAT(extend(accounts, 0, 63, 1), ElementsAre());
  EXPECT_THAT(extend(accounts, 1, 0, 65), ElementsAre(1, 2));
  EXPECT_THAT(extend(accounts, 0, 64, 1), ElementsAre(3));
  EXPECT_THAT(extend(accounts, 0, 10, 100), ElementsAre());
  Step step;
  accounts.release(0, step);
  EXPECT_EQ(std::get<FreeSequence>(step.cache_commands.at(0)).sequence, 0);
  EXPECT_THAT(extend(accounts, 1, 65, 200), ElementsAre(0, 3, 4));
  EXPECT_FAILURE(extend(accounts, 0, 0, 1), "all 5 pages");
}

TEST(PageAccounts, AWindowNeedsOnlyItsOwnPagesAndAChunk) {
  for (const size_t window : {1, 2, 64, 65, 100, 129}) {
    for (const size_t chunk : {1, 31, 64, 65, 200}) {
      const size_t most_pages = divide_up(window - 1 + chunk + kPageTokens - 1, kPageTokens);
      const StepLimits limits{chunk, 0, 1, 1000, {16, most_pages}};
      PageAccounts accounts(limits, window);
      PagedModel rank(limits, window);
      for (uint32_t position = 0; position + chunk <= limits.context; position += chunk) {
        Step step{{}, {{0, position, std::vector<TokenId>(chunk)}}};
        std::iota(step.sequences[0].tokens.begin(), step.sequences[0].tokens.end(), position);
        accounts.extend(0, position, chunk, step);
        ASSERT_NO_THROW(rank.run(step)) << "window " << window << ", chunk " << chunk << ", position " << position;
      }
    }
  }
}

TEST(PageAccounts, ResumesOnlyWhereTheWindowIsStillThere) {
  PageAccounts accounts({.sequences = 1, .pages = {10, 10}}, 10);
  extend(accounts, 0, 0, 200);
  EXPECT_TRUE(accounts.can_resume_at(0, 1));
  extend(accounts, 0, 200, 1);  // It sees 191 to 200, so the pages from 128 on stay.
  EXPECT_TRUE(accounts.can_resume_at(0, 137));
  EXPECT_FALSE(accounts.can_resume_at(0, 136));
}

}  // namespace
}  // namespace yoke

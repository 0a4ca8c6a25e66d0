#include "text/reply/stop_matcher.h"

#include <gtest/gtest.h>

#include <random>

namespace yoke {
namespace {

struct Outcome {
  std::string text;
  std::optional<std::string> matched;
};

Outcome by_plain_search(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      for (const std::string& stop : stops) {
        if (text.substr(begin, end - begin) == stop) return {text.substr(0, begin), stop};
      }
    }
  }
  return {text};
}

TEST(StopMatcher, AgreesWithAPlainSearchHoweverTheStreamIsCut) {
  std::mt19937 random(1);
  const auto word = [&](size_t longest) {
    std::string text(random() % (longest + 1), 'a');
    for (char& letter : text) letter += random() % 3 / 2;
    return text;
  };
  for (int round = 0; round < 3000; ++round) {
    const std::string text = word(24);
    const std::vector<std::string> stops = {word(7), word(7) + "b"};
    StopMatcher matcher(stops);
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size)
      shown += matcher.push(text.substr(at, size = random() % 5));
    shown += matcher.finish();
    const Outcome expected = by_plain_search(text, stops);
    ASSERT_EQ(shown, expected.text) << text << " with " << stops[0] << " and " << stops[1];
    ASSERT_EQ(matcher.matched(), expected.matched);
  }
}

TEST(StopMatcher, HoldsBackOnlyWhatMayBeginAStopString) {
  StopMatcher matcher({"été"});
  EXPECT_EQ(matcher.push("un é"), "un ");
  EXPECT_EQ(matcher.push("è, ét"), "éè, ");
  EXPECT_EQ(matcher.push("é fini"), "");
  EXPECT_EQ(matcher.push("encore"), "");
  EXPECT_EQ(matcher.matched(), "été");
}

}  // namespace
}  // namespace yoke

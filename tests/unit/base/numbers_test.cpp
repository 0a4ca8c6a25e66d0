#include "base/numbers.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

namespace yoke {
namespace {

TEST(ReadNumber, StopsWhereTheNumberDoes) {
  struct Case {
    std::string_view text;
    double value;
    ptrdiff_t length;
  };
  for (const auto& [text, value, length] :
       {Case{"0.1", 0.1, 3}, Case{"-.5e+1x", -5, 6}, Case{"5.GB", 5, 2}, Case{"1EB", 1, 1}, Case{"2e-", 2, 1},
        Case{"0x10", 0, 1}, Case{"1,5", 1, 1}, Case{"-Infinity", -HUGE_VAL, 9}, Case{"0e99999999999", 0, 13}}) {
    double found = -1;
    const auto [end, error] = read_number(text, found);
    EXPECT_TRUE(error == std::errc() && found == value && end - text.data() == length) << text;
  }
}

TEST(ReadNumber, LeavesTheValueAloneOnAFault) {
  double value = 7;
  for (const char* text : {"", "-", ".", "+1", " 1", "e5"}) {
    EXPECT_EQ(read_number(text, value).ec, std::errc::invalid_argument) << text;
  }
  for (const char* text : {"1e309", "1e-400", "1e99999999999"}) {
    EXPECT_EQ(read_number(text, value).ec, std::errc::result_out_of_range) << text;
  }
  EXPECT_EQ(value, 7);
}

TEST(ReadNumber, GivesBackTheBitsThatWerePrinted) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 10'000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (std::isnan(value)) continue;
    std::array<char, 32> text{};
    double found = 0;
    read_number({text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr}, found);
    ASSERT_EQ(found, value);
  }
}

}  // namespace
}  // namespace yoke

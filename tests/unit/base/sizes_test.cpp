// Byte sizes, ranges and the display of progress.
#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/range.h"

namespace yoke {
namespace {

TEST(ByteSize, Parses) {
  EXPECT_EQ(parse_byte_size("7"), 7);
  EXPECT_EQ(parse_byte_size("7B"), 7);
  EXPECT_EQ(parse_byte_size("512MB"), 512'000'000);
  EXPECT_EQ(parse_byte_size("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(parse_byte_size("2k"), 2000);
  EXPECT_EQ(parse_byte_size("20GiB"), uint64_t{20} << 30);
  EXPECT_EQ(parse_byte_size("1Ti"), uint64_t{1} << 40);
}

TEST(ByteSize, DecimalFractionsAreExact) {
  for (uint64_t hundredths = 1; hundredths < 1000; ++hundredths) {
    ASSERT_EQ(parse_byte_size(fmt::format("{}.{:02}GB", hundredths / 100, hundredths % 100)), hundredths * 10'000'000);
  }
}

TEST(ByteSize, RefusesWhatIsNoSize) {
  for (const char* text : {"", "GB", "0", "-1GB", "1XB", "1iB", "1GBB", "1 2", "1,5GB", "nan", "inf", "1e30", "0.5"}) {
    EXPECT_THROW(parse_byte_size(text), UsageError) << text;
  }
}

TEST(ByteSize, FormatsThreeDigits) {
  EXPECT_EQ(format_byte_size(0), "0 B");
  EXPECT_EQ(format_byte_size(999), "999 B");
  EXPECT_EQ(format_byte_size(999'499), "999 kB");
  EXPECT_EQ(format_byte_size(999'500), "1 MB");
  EXPECT_EQ(format_byte_size(1'192'000'000), "1.19 GB");
  EXPECT_EQ(format_byte_size(UINT64_MAX), "18.4 EB");
}

TEST(Range, EvenPiecesCoverTheWholeOnce) {
  for (size_t count = 0; count < 40; ++count) {
    for (size_t pieces = 1; pieces < 12; ++pieces) {
      size_t covered = 0;
      for (size_t index = 0; index < pieces; ++index) {
        const Range piece = even_piece(count, index, pieces);
        ASSERT_EQ(piece.begin, covered);
        ASSERT_THAT(piece.size(), testing::AnyOf(count / pieces, divide_up(count, pieces)));
        covered = piece.end;
      }
      ASSERT_EQ(covered, count);
    }
  }
}

TEST(Progress, Describes) {
  EXPECT_EQ(describe_progress(0, 1000, 0), "0% of 1 kB");
  EXPECT_EQ(describe_progress(0, 0, 0), "100% of 0 B");
  EXPECT_EQ(describe_progress(50'000'000, 200'000'000, 12.5e6), "25% of 200 MB, 12.5 MB/s, 12 s left");
  EXPECT_EQ(describe_progress(0, 600'000, 1000), "0% of 600 kB, 1 kB/s, 10 min left");
  EXPECT_EQ(describe_progress(0, 9'000'000, 1000), "0% of 9 MB, 1 kB/s, 2.5 h left");
  EXPECT_EQ(describe_progress(999'999, 1'000'000, 1000), "99% of 1 MB, 1 kB/s, 1 s left");
  EXPECT_EQ(describe_progress(1000, 1000, 1000), "100% of 1 kB, 1 kB/s");
}

TEST(Progress, FitsAnyTerminal) {
  EXPECT_EQ(draw_progress("weights", 500, 1000, 0, 60), "weights [=====     ] 50% of 1 kB");
  for (size_t width = 0; width < 200; ++width) {
    ASSERT_LE(draw_progress("weights", 1, 999'000'000'000, 1.23, width).size(), width);
  }
}

}  // namespace
}  // namespace yoke

#include "base/file.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;

auto fails_with(const std::string& text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); }

class Files : public testing::Test {
 public:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> contents() const { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

  const fs::path folder = fs::temp_directory_path() / fmt::format("yoke files {}", ::getpid()), path = folder / "a b";
};

TEST_F(Files, OutputAppearsOnlyOnCommit) {
  std::ofstream(path) << "old";
  OutputFile file(path);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "new");
  EXPECT_THAT(contents(), testing::ElementsAre(path));
}

TEST_F(Files, AbandonedOutputLeavesNothing) {
  OutputFile(path).write("half");
  EXPECT_THAT(contents(), testing::IsEmpty());
}

TEST_F(Files, TwoWritersOfOnePathDoNotMix) {
  OutputFile first(path), second(path);
  first.write("the first");
  second.write("second");
  first.commit();
  EXPECT_EQ(read_file(path), "the first");
  second.commit();
  EXPECT_EQ(read_file(path), "second");
}

TEST_F(Files, OutputThatCannotBeWritten) {
  EXPECT_THAT([&] { OutputFile(path / "below").commit(); }, fails_with("cannot write " + (path / "below").string()));
  fs::create_directory(path);
  EXPECT_THAT([&] { OutputFile(path).commit(); }, fails_with("cannot write"));
  EXPECT_THAT(contents(), testing::ElementsAre(path));
}

TEST_F(Files, InputReadsAtOffsetsAndNoticesTruncation) {
  std::ofstream(path) << "0123456789";
  const InputFile file(path);
  EXPECT_EQ(file.size(), 10);
  std::string piece(3, ' ');
  file.read(7, std::as_writable_bytes(std::span(piece)));
  EXPECT_EQ(piece, "789");
  fs::resize_file(path, 8);
  EXPECT_THAT([&] { file.read(7, std::as_writable_bytes(std::span(piece))); }, fails_with("truncated"));
}

TEST_F(Files, ReadsALongFileWhole) {
  const std::string text = std::string(200'000, 'x') + "end";
  std::ofstream(path) << "\xEF\xBB\xBF" << text;
  EXPECT_EQ(read_text_file(path), text);
}

TEST_F(Files, MissingFilesAndFoldersAreErrors) {
  EXPECT_THAT([&] { read_file(path); }, fails_with("cannot open " + path.string()));
  EXPECT_THAT([&] { read_file(folder); }, fails_with("cannot read"));
  EXPECT_THAT([&] { return InputFile(folder).size(); }, fails_with("not a regular file"));
}

}  // namespace
}  // namespace yoke

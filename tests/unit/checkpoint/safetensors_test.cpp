#include "checkpoint/safetensors.h"

#include <sys/stat.h>

#include <fstream>

#include "checkpoint/stored_weights.h"
#include "oracle/failure.h"
#include "oracle/memory_weights.h"
#include "unit/scratch_folder.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using namespace std::string_literals;

std::string with_length(uint64_t length, const std::string& rest) {
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + rest;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return with_length(header.size(), header + data);
}

// A file of one BF16 value.
std::string lone_tensor(const std::string& name) {
  return safetensors(R"({")" + name + R"(": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}})", "\x80\x3F");
}

class Safetensors : public testing::Test {
 public:
  void SetUp() override { fs::create_directories(folder); }

  void write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }
  std::unique_ptr<WeightSource> open() const { return open_stored_weights(folder, Config::parse("{}", "config.json")); }
  std::unique_ptr<WeightSource> open_file(const std::string& bytes) const {
    write("model.safetensors", bytes);
    return open();
  }
  void open_entry(const std::string& entry) const { open_file(safetensors(R"({"t": )" + entry + "}", "12345678")); }
  std::unique_ptr<WeightSource> open_index(const std::string& index) const {
    write("model.safetensors.index.json", index);
    return open();
  }

  const ScratchFolder scratch;
  const std::filesystem::path folder = scratch.path;
  // m is [[1, 2, 3], [4, 5, 6]].
  const std::string good = safetensors(R"({"__metadata__": {"format": "pt"},
      "m": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [6, 18]},
      "layer.half": {"dtype": "F16", "shape": [1], "data_offsets": [4, 6]},
      "layer.single": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
      "empty": {"dtype": "F32", "shape": [0, 4], "data_offsets": [6, 6]},
      "unknown": {"dtype": "F6_E2M3", "shape": [1], "data_offsets": [18, 19]}}  )",
                                       "\0\0\x20\xC0\0\x38\x80\x3F\0\x40\x40\x40\x80\x40\xA0\x40\xC0\x40\0"s);
  const WeightSpec matrix{"m", {2, 3}};
};

TEST_F(Safetensors, ReadsSlicesOfEachType) {
  const auto weights = open_file(good);
  EXPECT_THAT(decode_matrix(weights->read(matrix, {0, 2}, {0, 3})), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(decode_matrix(weights->read(matrix, {1, 2}, {0, 3})), ElementsAre(4, 5, 6));
  EXPECT_THAT(decode_matrix(weights->read(matrix, {0, 2}, {1, 3})), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(decode_matrix(weights->read({"layer.half", {1}}, {0, 1}, {0, 1})), ElementsAre(0.5));
  EXPECT_THAT(decode_matrix(weights->read({"layer.single", {1}}, {0, 1}, {0, 1})), ElementsAre(-2.5));
  EXPECT_EQ(weights->largest_magnitude(matrix, {0, 1}), 3);
  EXPECT_THAT(weights->stored_shape("m"), ElementsAre(2, 3));
  EXPECT_TRUE(weights->has_prefix("layer.") && !weights->has_prefix("layers"));
  EXPECT_THAT(weights->tensors_besides({&matrix, 1}), ElementsAre("empty", "layer.half", "layer.single", "unknown"));
}

TEST_F(Safetensors, AWeightThatDiffersFromItsDeclarationIsNamed) {
  const auto weights = open_file(good);
  EXPECT_FAILURE(weights->format_of({"absent", {1}}), "lacks tensor absent");
  EXPECT_FAILURE(weights->format_of({"m", {3, 2}}), "has shape [2, 3], but config.json implies [3, 2]");
  EXPECT_FAILURE(weights->format_of({"unknown", {1}}), "is F6_E2M3");
  EXPECT_FAILURE(weights->read(matrix, {1, 3}, {0, 3}), "outside tensor m");
  EXPECT_FAILURE(weights->read(matrix, {0, 1}, {2, 4}), "outside tensor m");
}

TEST_F(Safetensors, EveryTruncationIsRefused) {
  for (size_t size = 0; size < good.size(); ++size)
    EXPECT_FAILURE(open_file(good.substr(0, size)), "truncated") << size;
}

TEST_F(Safetensors, AFileThatShrinksLaterGivesAnError) {
  const auto weights = open_file(good);
  fs::resize_file(folder / "model.safetensors", good.size() - 5);
  EXPECT_FAILURE(weights->read(matrix, {0, 2}, {0, 3}), "model.safetensors");
}

TEST_F(Safetensors, OtherFilesAreRecognised) {
  EXPECT_FAILURE(open(), "neither model.safetensors nor");
  EXPECT_FAILURE(open_file("version 1 of a pointer\noid sha256:0\n"), "git lfs pull");
  EXPECT_FAILURE(open_file("<!DOCTYPE html><html></html>"), "is not a safetensors file");
  EXPECT_FAILURE(open_file(with_length(100'000'001, "{}")), "limit of 100 MB");
  EXPECT_FAILURE(open_file(safetensors("[]", "")), "not a JSON object");
  EXPECT_FAILURE(open_file(safetensors("{\"t\": ", "")), "the header of");
  EXPECT_FAILURE(open_file(safetensors("", "")), "the header of");
}

TEST_F(Safetensors, MalformedEntriesAreRefused) {
  for (const char* entry : {"null", "3", "[]", "{}", R"({"shape": [2], "data_offsets": [0, 8]})",
                            R"({"dtype": 4, "shape": [2], "data_offsets": [0, 8]})",
                            R"({"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]})",
                            R"({"dtype": "F32", "shape": [2.5], "data_offsets": [0, 8]})",
                            R"({"dtype": "F32", "shape": [2], "data_offsets": [8]})",
                            R"({"dtype": "F32", "shape": [2], "data_offsets": [8, 0]})"}) {
    EXPECT_FAILURE(open_entry(entry), "tensor t lacks a valid") << entry;
  }
  EXPECT_FAILURE(open_entry(R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})"), "does not fit its shape");
  EXPECT_FAILURE(open_entry(R"({"dtype": "F32", "shape": [576460752303423490], "data_offsets": [0, 8]})"),
                 "does not fit");
  EXPECT_FAILURE(open_entry(R"({"dtype": "X", "shape": [], "data_offsets": [4, 18446744073709551615]})"), "truncated");
  EXPECT_FAILURE(open_entry(R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
                          "u": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]})"),
                 "tensor u overlaps");
}

TEST_F(Safetensors, ShardsAreFoundThroughTheirIndex) {
  write("shard one", good);
  write("two", lone_tensor("v"));
  const auto weights = open_index(
      "\xEF\xBB\xBF{\r\n"
      R"("weight_map": {"m": "shard one", "v": "two"}})");
  EXPECT_THAT(decode_matrix(weights->read({"v", {1}}, {0, 1}, {0, 1})), ElementsAre(1));
  EXPECT_THAT(decode_matrix(weights->read(matrix, {1, 2}, {2, 3})), ElementsAre(6));
}

TEST_F(Safetensors, AnIndexMustMatchItsShards) {
  write("one", lone_tensor("a"));
  write("copy", lone_tensor("a"));
  for (const char* index : {"{}", "[]", R"({"weight_map": []})", R"({"weight_map": {"a": 1}})"}) {
    EXPECT_FAILURE(open_index(index), "lacks a weight_map") << index;
  }
  EXPECT_FAILURE(open_index(R"({"weight_map": {"a": "one", "b": "absent"}})"), "absent");
  EXPECT_FAILURE(open_index(R"({"weight_map": {"a": "one", "b": "one"}})"), "puts tensor b in one, which lacks it");
  EXPECT_FAILURE(open_index(R"({"weight_map": {"a": "one", "b": "copy"}})"), "tensor a is in both");
  for (const fs::path& shard : {".." / folder.filename() / "one", folder / "one"}) {
    EXPECT_FAILURE(open_index(R"({"weight_map": {"a": ")" + shard.string() + "\"}}"), "outside its folder");
  }
  EXPECT_FAILURE(open_index(R"({"weight_map": {"a": "one\u0000two"}})"), "its name has a zero byte");
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_FAILURE(open_index(R"({"weight_map": {"a": "pipe"}})"), "pipe is not a regular file");
}

}  // namespace
}  // namespace yoke

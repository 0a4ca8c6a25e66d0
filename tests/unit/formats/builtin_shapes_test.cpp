#include <gtest/gtest.h>

#include <filesystem>

#include "checkpoint/model_source.h"
#include "models/model.h"
#include "program/cost.h"

namespace yoke {
namespace {

struct Size {
  uint64_t parameters = 0, bytes = 0;
  size_t operations = 0;
  std::map<std::string, uint64_t> parameters_by_format;
  std::vector<Rotation> rotations;

  bool operator==(const Size&) const = default;
};

Size size_of(const std::string& model) {
  const ModelSource source = locate_model(model, true);
  const auto weights = source.open_original_weights();
  const Program program = build_checked_program(*make_model(source.config(), *weights), *weights);
  Size size{.bytes = ProgramCost(program, false).weight_bytes(),
            .operations = program.operations.size(),
            .rotations = program.rotations};
  for (const WeightSpec& weight : program.weight_specs()) {
    size.parameters += weight.rows() * weight.columns();
    size.parameters_by_format[weights->format_of(weight).name()] += weight.rows() * weight.columns();
  }
  return size;
}

TEST(BuiltinShapes, HaveThePublishedSizes) {
  EXPECT_EQ(size_of("qwen3.8-27b").parameters, 26'895'998'464);
  EXPECT_EQ(size_of("mistral-medium-3.5").parameters, 125'025'988'608);
  const Size muse = size_of("muse-spark-open");
  EXPECT_EQ(muse.parameters, 819'990'552'064);
  // The release's text tensors, less three global and three activation scales for each NVFP4 expert. Each
  // residual gate is held twice, as the gains of the stream and of the branch.
  EXPECT_EQ(muse.bytes, 528'918'763'520 - 60 * 256 * 6 * sizeof(float) + 62 * 2 * 8192 * sizeof(uint16_t));
}

// Real configs, which their licences keep out of the project.
class RealConfigs : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "there is no " << folder_;
  }

  Size size_of_file(const char* name) const { return size_of(folder_ / name); }

 private:
  std::filesystem::path folder_ = std::filesystem::path(YOKE_SOURCE_DIR).parent_path() / "shared/data/configs";
};

TEST_F(RealConfigs, MatchTheBuiltinShapes) {
  EXPECT_EQ(size_of_file("qwen3.8-27b.json"), size_of("qwen3.8-27b"));
  EXPECT_EQ(size_of_file("mistral-medium-3.5-128b.text-flattened.json"), size_of("mistral-medium-3.5"));
  EXPECT_EQ(size_of_file("muse-spark-open-816b-a42b-nvfp4.json"), size_of("muse-spark-open"));
}

TEST_F(RealConfigs, GiveRandomWeightsTheirFormats) {
  const uint64_t qwen3_layer = 5120ULL * (2 * 8192 + 2 * 1024 + 3 * 25600);
  EXPECT_EQ(size_of_file("qwen3-32b-fp8.json").parameters_by_format["block fp8"], 64 * qwen3_layer);
  Size mixed = size_of_file("qwen3.6-27b-nvfp4.json");
  EXPECT_EQ(mixed.parameters_by_format["nvfp4"], 5120ULL * (64 * 3 * 17408 + 248320));
  EXPECT_EQ(mixed.parameters_by_format["fp8"], 5120ULL * (48 * (10240 + 2 * 6144) + 16 * (12288 + 2 * 1024 + 6144)));
}

}  // namespace
}  // namespace yoke

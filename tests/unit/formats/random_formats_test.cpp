#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "checkpoint/random_weights.h"
#include "unit/formats/values.h"

namespace yoke {
namespace {

std::unique_ptr<WeightSource> random_with(std::string_view settings) {
  return make_random_weights(Config::parse(fmt::format(R"({{"quantization_config": {}}})", settings), "config"));
}

WeightFormat format_in(const WeightSource& weights, const std::string& name, WeightRole role = WeightRole::matrix) {
  return weights.format_of({name, {256, 256}, role});
}

std::vector<std::pair<std::string, WeightFormat>> every_format() {
  std::vector<std::pair<std::string, WeightFormat>> cases = {
      {"null", kBf16},
      {R"({"quant_method": "fp8", "weight_block_size": null})", kFp8},
      {R"({"quant_method": "fp8", "weight_block_size": [128, 128]})", kBlockFp8},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", kNvfp4},
      {R"({"mode": "mxfp4", "bits": 4, "group_size": 32})", kMxfp4},
      {R"({"mode": "mxfp8", "bits": 8, "group_size": 32})", kMxfp8}};
  for (const uint32_t bits : {2, 3, 4, 5, 6, 8}) {
    for (const uint32_t group : {32, 64, 128}) {
      cases.emplace_back(fmt::format(R"({{"bits": {}, "group_size": {}}})", bits, group), affine_format(bits, group));
    }
  }
  return cases;
}

TEST(RandomFormats, AreTheSameUnderAnySplit) {
  for (const auto& [settings, format] : every_format()) {
    const size_t unit = format.column_unit();
    const WeightSpec weight{"mlp.experts.down_proj", {2, 9, format == kBlockFp8 ? 1300U : 1280U}};
    const auto weights = random_with(settings);
    ASSERT_EQ(weights->format_of(weight), format) << settings;
    const MatrixBlock whole = weights->read(weight, {0, weight.rows()}, {0, weight.columns()});
    for (const Range columns : {Range{0, unit}, Range{unit, 2 * unit}, Range{9 * unit, weight.columns()}}) {
      EXPECT_EQ(values_of(weights->read(weight, {5, 13}, columns)), values_of(whole, {5, 13}, columns)) << settings;
    }
  }
}

TEST(RandomFormats, KeepTheVarianceOfTheirInput) {
  for (const auto& [settings, format] : every_format()) {
    for (const size_t columns : {384, 512, 1024, 28672}) {
      const size_t rows = (1 << 18) / columns;
      double sum = 0, squares = 0;
      for (const float value :
           values_of(random_with(settings)->read({"a.weight", {rows, columns}}, {0, rows}, {0, columns}))) {
        sum += value, squares += value * value;
      }
      EXPECT_NEAR(std::sqrt(squares / rows), 1, 0.1) << settings << " " << columns;
      EXPECT_NEAR(sum / std::sqrt(squares * rows * columns), 0, 0.02) << settings;
    }
  }
}

TEST(RandomFormats, FollowTheExclusionsOfFp8) {
  const auto listed = random_with(R"({"quant_method": "fp8", "weight_block_size": [128, 128],
      "modules_to_not_convert": ["model.layers.1", "mlp.gate", "model.layers.*.self_attn.k_proj"]})");
  EXPECT_EQ(format_in(*listed, "model.layers.1.mlp.up_proj.weight"), kBf16);
  EXPECT_EQ(format_in(*listed, "model.layers.11.mlp.gate_proj.weight"), kBlockFp8);
  EXPECT_EQ(format_in(*listed, "model.language_model.layers.3.self_attn.k_proj.weight"), kBf16);
  EXPECT_EQ(format_in(*listed, "model.embed_tokens.weight"), kBf16);
  EXPECT_EQ(format_in(*listed, "model.layers.3.router.weight", WeightRole::router), kBf16);
  EXPECT_EQ(format_in(*listed, "lm_head.weight"), kBlockFp8);
  EXPECT_EQ(format_in(*random_with(R"({"quant_method": "fp8"})"), "lm_head.weight"), kBf16);
}

TEST(RandomFormats, FollowModelOptsMixedPrecision) {
  const auto weights =
      random_with(R"({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": {
      "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"}, "model.layers.0.mlp.experts": {"quant_algo": "NVFP4"}}})");
  EXPECT_EQ(format_in(*weights, "model.layers.0.self_attn.q_proj.weight"), kFp8);
  EXPECT_EQ(format_in(*weights, "model.layers.0.mlp.experts.gate_up_proj"), kNvfp4);
  EXPECT_EQ(format_in(*weights, "model.layers.0.self_attn.k_proj.weight"), kBf16);
}

TEST(RandomFormats, FollowMlxOverridesUnderOtherNames) {
  const auto weights = random_with(R"({"bits": 4, "group_size": 64, "language_model.lm_head": false,
      "language_model.model.layers.0.mlp.gate": {"bits": 8, "group_size": 64},
      "language_model.model.layers.0.mlp.switch_mlp.down_proj": {"bits": 6, "group_size": 32}})");
  const std::string mlp = "model.language_model.layers.0.mlp.";
  EXPECT_EQ(format_in(*weights, mlp + "gate.weight", WeightRole::router), affine_format(8));
  EXPECT_EQ(format_in(*weights, mlp + "experts.down_proj"), affine_format(6, 32));
  EXPECT_EQ(format_in(*weights, mlp + "experts.12.down_proj.weight"), affine_format(6, 32));
  EXPECT_EQ(format_in(*weights, "model.language_model.embed_tokens.weight"), affine_format(4));
  EXPECT_EQ(format_in(*weights, "lm_head.weight"), kBf16);
  EXPECT_EQ(format_in(*weights, mlp + "conv1d.weight", WeightRole::offset), kBf16);
  EXPECT_EQ(weights->format_of({"ragged.weight", {64, 96}}), kBf16);
}

TEST(RandomFormats, FollowTheGroupsOfCompressedTensors) {
  const auto weights = random_with(R"({"quant_method": "compressed-tensors", "ignore": ["re:.*\\.\\d\\.mlp"],
      "config_groups": {"a": {"targets": ["Linear"], "weights": {"type": "int", "num_bits": 4, "group_size": 32}},
                        "b": {"targets": ["re:.*o_proj$"], "weights": {"type": "float", "num_bits": 8}}}})");
  EXPECT_EQ(format_in(*weights, "model.layers.1.mlp.up_proj.weight"), kBf16);
  EXPECT_EQ(format_in(*weights, "model.layers.10.mlp.up_proj.weight"), affine_format(4, 32));
  EXPECT_EQ(format_in(*weights, "model.layers.1.self_attn.o_proj.weight"), kFp8);
  EXPECT_THROW(random_with(R"({"quant_method": "compressed-tensors", "ignore": ["re:("]})"), Error);
}

}  // namespace
}  // namespace yoke

// A config.json, from which the first and the last layers are built for a team of ranks, with random weights.
#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "checkpoint/model_source.h"
#include "fuzz/target.h"
#include "oracle/tiny_models.h"

namespace yoke::fuzz {
namespace {

void read_a_corner(const WeightSource& weights, const WeightSlice& slice) {
  constexpr size_t kMostColumns = 128;
  for (const Range& rows : slice.rows) check(rows.end <= slice.spec.rows(), "a slice has only rows of its weight");
  check(slice.columns.end <= slice.spec.columns(), "a slice has only columns of its weight");
  if (slice.row_count() == 0) return;
  WeightSlice corner = slice;
  corner.columns.end = std::min(slice.columns.end, slice.columns.begin + kMostColumns);
  corner.read(weights, {slice.row_count() - 1, slice.row_count()});
}

void check_program(const Program& program, const WeightSource& weights) {
  constexpr size_t kMostRead = 12;
  for (const Rotation& rotation : program.rotations) {
    check(std::isfinite(rotation.amplitude) &&
              std::ranges::all_of(rotation.frequencies, [](float frequency) { return std::isfinite(frequency); }),
          "rotations are finite");
  }
  const size_t stride = 1 + program.matrices.size() / kMostRead;
  for (size_t i = 0; i < program.matrices.size(); i += stride) read_a_corner(weights, program.matrices[i]);
}

}  // namespace

void exercise(std::string_view input) {
  const ModelSource source{.config_name = "config.json", .config_text = std::string(input), .random_weights = true};
  const auto weights = source.open_original_weights();
  const auto model = make_model(source.config(), *weights);
  source.stop_tokens();
  const size_t layers = model->shape().layers, first = std::min<size_t>(layers, 2);
  const size_t member = input.size() % 3;
  const Share head{.layers = {0, first}, .next_team = {1, 4}};
  const Share tail{.rank = 1 + member,
                   .layers = {layers - 1, layers},
                   .team = {1, 4},
                   .proportions = {3, 1, 2},
                   .previous_team = {0, 1},
                   .experts = static_cast<ExpertPlacement>(input.size() / 3 % 3)};
  for (const Share& share : {head, tail}) check_program(build_program(*model, *weights, share), *weights);
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = tiny_configs();
  Json wrapped = {{"model_type", "mistral3"}, {"text_config", parse_json(all[1], "a seed")}, {"eos_token_id", {1, 2}}};
  all.push_back(dump_json(wrapped));
  for (const char* quantization : {
           R"({"bits": 4, "group_size": 32, "mode": "affine", "lm_head": false, "layers.0.mlp.up_proj": {"bits": 8}})",
           R"({"quant_method": "fp8", "weight_block_size": [128, 128], "modules_to_not_convert": ["*.o_proj"]})",
           R"({"quant_algo": "NVFP4", "ignore": ["lm_head"], "quantized_layers": {"layers.0": {"quant_algo": "FP8"}}})",
           R"({"quant_method": "compressed-tensors", "ignore": ["re:.*gate$"], "config_groups": {"g": {"targets":
               ["Linear"], "weights": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}}}})",
       }) {
    Json config = parse_json(all[3], "a seed");
    config["quantization_config"] = parse_json(quantization, "a seed");
    all.push_back(dump_json(config));
  }
  return all;
}

std::vector<std::string> dictionary() {
  return words_of(R"(llama ministral3 mistral mistral3 muse_spark qwen2 qwen3 qwen3_5 qwen3_5_moe qwen3_moe text_config
    head_dim rms_norm_eps rope_theta partial_rotary_factor rotary_dim linear yarn llama3 beta_fast beta_slow mscale
    mscale_all_dim attention_factor truncate layer_types sliding_attention full_attention linear_attention
    decoder_sparse_step norm_topk_prob mlp_layer_types torch_dtype float16 float32 quantization nvfp4 mxfp4 mxfp8
    float block channel block_structure actorder symmetric Embedding re: ( .* * .experts. .switch_mlp. Infinity NaN)");
}

}  // namespace yoke::fuzz

// What the shared tests do not reach: sizes at which the GPU takes other paths, and what only it does.
#include <gtest/gtest.h>

#include <cmath>

#include "backends/cuda/cuda_backend.h"
#include "oracle/tiny_models.h"
#include "unit/comm/ranks.h"
#include "unit/cpu/trial.h"

namespace yoke {
namespace {

std::vector<WeightFormat> tensor_core_formats() {
  return {kBf16, kFp8, kBlockFp8, kNvfp4, kMxfp4, affine_format(4), affine_format(8, 128, Element::f16)};
}

// Each block of the streaming kernel then takes several passes.
TEST(GpuLinear, MoreRowsThanOnePassHolds) {
  for (const WeightFormat format : tensor_core_formats()) {
    SCOPED_TRACE(format.name());
    Trial t;
    t.check(t.builder.linear(t.exact_input(1152), t.matrix(t.random_matrix(format, 27001, 1152))), chunks({1, 8}));
  }
}

TEST(GpuLinear, EnoughTokensToExpandTheMatrix) {
  for (const WeightFormat format : tensor_core_formats()) {
    SCOPED_TRACE(format.name());
    Trial t;
    const MatrixId weight = t.matrix(t.random_matrix(format, 301, 256));
    t.check(t.builder.linear(t.exact_input(256), weight, t.random_vector(301, -1, 1)), chunks({500}));
  }
}

// The two products and their gate are one kernel for few tokens.
TEST(GpuLinear, GatedPairsAndStackedSiblings) {
  for (const WeightFormat format : tensor_core_formats()) {
    SCOPED_TRACE(format.name());
    for (const size_t rows : {3, 77, 9001}) {
      Trial t;
      const Value in = t.exact_input(128);
      const Value gate = t.builder.linear(in, t.matrix(t.random_matrix(format, rows, 128)));
      const Value up = t.builder.linear(in, t.matrix(t.random_matrix(format, rows, 128)));
      const Script script = rows < 100 ? chunks({1, 7, 20, 70, 400}) : chunks({1, 7, 20});
      t.check(t.builder.gate(up, gate, op::Activation::silu), script);
      t.check(t.builder.mix(up, gate), script);
    }
  }
}

TEST(GpuExperts, EveryTensorCoreFormat) {
  constexpr double kRounded = 3e-2;  // As in the shared test of experts.
  for (const WeightFormat format : tensor_core_formats()) {
    SCOPED_TRACE(format.name());
    Trial t;
    const Value routes = t.builder.route({.logits = t.random_input(5), .chosen = 2});
    op::Experts experts{.in = t.random_input(1152), .routes = routes, .first_expert = 1, .all_experts = 5};
    for (size_t i = 0; i < 3; ++i) {
      const auto matrix = [&](size_t rows, size_t columns) { return t.matrix(t.random_matrix(format, rows, columns)); };
      experts.experts.push_back({matrix(256, 1152), matrix(256, 1152), matrix(301, 256)});
    }
    t.check(t.builder.experts(experts), chunks({1, 1, 1, 8, 9, 200}), kRounded);
  }
}

// With so many heads the keys are not split, and one warp takes more than 32 turns.
TEST(GpuAttention, LongContextsInOnePartAndInMany) {
  for (const size_t heads : {1, 140}) {
    Trial t;
    const auto exact = [&] {
      return t.input(heads * 8, [&](size_t, size_t) { return static_cast<float>(t.dice.below(3)) - 1; });
    };
    const Value out = t.builder.attention({{}, exact(), exact(), exact(), 8, 1, 0, std::log(2.0F), 0});
    Script script(Trial::kTokens);
    script.add({{0, 0, 2300, Output::none}});
    script.add({{0, 2300, 1}});
    script.add({{0, 2301, 3}});
    t.check(out, script);
  }
}

TEST(GpuDeltaRule, SeveralLongSequencesInChunks) {
  Trial t;
  const Value out = t.builder.delta_rule({.qkv = t.random_input(2 * 2 * 128 + 4 * 128),
                                          .a = t.random_input(4),
                                          .b = t.random_input(4),
                                          .log_rate = t.random_vector(4, -6, 2),
                                          .a_bias = t.random_vector(4, -1, 1),
                                          .key_dim = 128,
                                          .value_dim = 128,
                                          .heads_per_key = 3,
                                          .head_offset = 1});
  Script script(Trial::kTokens);
  script.add({{0, 0, 33}, {1, 0, 2}, {2, 0, 400}});
  script.add({{2, 400, 48}, {0, 33, 1}, {1, 2, 65}});
  t.check(out, script);
}

TEST(GpuRandomWeights, AreTheHostsBitForBit) {
  for (const char* quantization :
       {R"("dtype": "float16")", R"("dtype": "float32")", R"("dtype": "bfloat16")",
        R"("quantization_config": {"quant_method": "fp8", "weight_block_size": null})",
        R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})",
        R"("quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"})",
        R"("quantization": {"bits": 4, "group_size": 32, "mode": "mxfp4"})",
        R"("quantization": {"bits": 3, "group_size": 32})", R"("quantization": {"bits": 4, "group_size": 64})"}) {
    SCOPED_TRACE(quantization);
    const RandomModel tiny(fmt::format(R"({{"model_type": "llama", "vocab_size": 64, "num_hidden_layers": 1,
        "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 1, "max_position_embeddings": 64, {}}})",
                                       quantization));
    ProgramBuilder builder(*tiny.weights, Share());
    const WeightSpec spec{"model.layers.0.mlp.up_proj.weight", {200, 1024}};
    const Value rows = builder.pick_rows(builder.embed(builder.matrix(spec, {{150, 190}, {7, 28}}, {384, 896}), 0));
    builder.sample(rows, {0, 512});
    const Program program = std::move(builder).finish();
    const Script script = chunks({300});
    for (const Target& target : targets()) {
      EXPECT_TRUE(run_script(target, program, *tiny.weights, script)[0].logits ==
                  run_script(oracle_target(), program, *tiny.weights, script)[0].logits)
          << target.name;
    }
  }
}

TEST(GpuSampling, DrawsWhatTheHostDraws) {
  for (const bool all_tied : {false, true}) {
    Trial t;
    const Value logits = t.input(70001, [&](size_t token, size_t column) {
      if (token == 0 && column == 5) return std::nanf("");
      return all_tied ? 1 : t.dice.between(-4, 4);
    });
    Script script(Trial::kTokens);
    for (size_t position = 0; position < 40; ++position) {
      Step& step = script.add({{0, position, 1, Output::sample},
                               {1, position, 1, Output::sample},
                               {2, position, 1, Output::sample},
                               {3, position, 1, Output::sample},
                               {4, position, 1, Output::sample}});
      step.sequences[1].sampling = {.temperature = 0.8F, .seed = 3};
      step.sequences[2].sampling = {
          .temperature = 2, .top_k = position % 2 == 0 ? 20U : 256U, .top_p = 0.9F, .seed = 4};
      step.sequences[3].sampling = {.temperature = 1, .top_p = 0.5F, .seed = 5};
      step.sequences[4].sampling = {.logit_bias = {{static_cast<TokenId>(position), 100}}};
      if (position == 7) step.sequences[0].tokens = step.sequences[1].tokens = step.sequences[2].tokens = {0};
    }
    t.check(logits, script);
  }
}

TEST(GpuNorm, RowsWideEnoughForAClusterOrAWholeBlock) {
  for (const size_t width : {1536, 1540, 5120, 16384, 20000}) {
    SCOPED_TRACE(width);
    Trial t;
    const op::Norm norm{.gain = t.random_vector(width, -2, 2), .group = width, .epsilon = 1e-6F};
    const Value stream = t.builder.mix(t.random_input(2 * width), t.builder.norm(t.random_input(2 * width), norm));
    t.check(t.builder.mix(stream, t.builder.norm(stream, norm)), chunks({1, 3, 40}));
  }
}

// They are one kernel for few tokens, at most 8 experts and a width in whole fours.
TEST(GpuExperts, NormsOfTheirOutputsAndTheSum) {
  for (const auto& [width, chosen] : {std::pair<size_t, size_t>{4096, 8}, {132, 3}, {130, 2}, {64, 9}}) {
    for (const bool gain_first : {false, true}) {
      SCOPED_TRACE(fmt::format("{} of width {}, gain first: {}", chosen, width, gain_first));
      Trial t;
      const Value routes = t.builder.route({.logits = t.random_input(12), .chosen = chosen});
      const op::Norm norm{
          .gain = t.random_vector(width, -2, 2), .group = width, .epsilon = 1e-6F, .gain_first = gain_first};
      t.check(t.builder.combine(t.builder.norm(t.random_input(chosen * width), norm), routes), chunks({1, 3, 40}));
    }
  }
}

// For few tokens, the kernel that joins the parts of the keys does both.
TEST(GpuAttention, FollowedByANormOfEachHeadAndAGate) {
  for (const size_t head_dim : {64, 128}) {
    for (const bool has_norm : {false, true}) {
      SCOPED_TRACE(fmt::format("heads of {}, norm: {}", head_dim, has_norm));
      Trial t;
      const auto exact = [&](size_t heads) {
        return t.input(heads * head_dim, [&](size_t, size_t) { return static_cast<float>(t.dice.below(3)) - 1; });
      };
      const Value gate = t.random_input(4 * head_dim);
      Value out = t.builder.attention({{}, exact(4), exact(2), exact(2), head_dim, 2, 0, std::log(2.0F), 0});
      if (has_norm) out = t.builder.norm(out, {.group = head_dim, .epsilon = 1e-6F});
      t.check(t.builder.gate(out, gate, op::Activation::sigmoid), chunks({1, 3, 200, 1, 2}));
    }
  }
}

// A kernel that still waited would keep the back end's memory from being freed, and so hang the test.
TEST(GpuExchanges, ALostPeerReleasesTheWaitingKernel) {
  const RandomModel tiny(tiny_dense_configs()[0]);
  const Program program = tiny.program({.layers = {0, 3}, .team = {0, 2}, .proportions = {1, 1}});
  const Script script = chunks({1});
  Groups groups = join(2, Transport::shm);
  auto backend = make_cuda_backend(program, *tiny.weights, {script.limits()}, *groups[0], 0,
                                   std::array{cuda_identity(0), CudaIdentity()});
  groups[1].reset();
  StepResult result;
  EXPECT_THROW(backend->run(script.steps()[0], result), PeerError);
  backend.reset();
  Trial t;
  t.check(t.random_input(5), script);
}

TEST(GpuWeights, ANanCodeIsRefusedByName) {
  Trial t;
  MatrixBlock block = t.random_matrix(kFp8, 9, 64);
  block.codes[77] = std::byte{0x7F};
  const Program program = t.program_that_returns(t.builder.linear(t.exact_input(64), t.matrix(block)));
  try {
    run_script(targets().back(), program, t.weights, chunks({1}));
    FAIL() << "it loaded";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("holds a NaN"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace yoke

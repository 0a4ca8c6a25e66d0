#include "checkpoint/config.h"

#include "checkpoint/random_weights.h"
#include "checkpoint/stored_weights.h"
#include "oracle/failure.h"
#include "oracle/tiny_models.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Config parse(std::string_view text) { return Config::parse(text, "c.json"); }

TEST(Config, ReadsValuesAndFallsBackOnNullAndAbsent) {
  const Config config = parse(R"({"n": 4096.0, "x": -1e-6, "yes": true, "s": "a", "list": [1, 2], "none": null,
                                  "inner": {"n": 0}, "limit": Infinity})");
  EXPECT_EQ(config.count("n", 1), 4096);
  EXPECT_EQ(config.number("x"), -1e-6);
  EXPECT_TRUE(config.flag("yes", false));
  EXPECT_EQ(config.text("s"), "a");
  EXPECT_THAT(config.numbers("list"), ElementsAre(1, 2));
  EXPECT_THAT(config.texts("s"), ElementsAre("a"));
  EXPECT_EQ(config.section("inner").count("n", 5, 0), 0);
  for (const char* key : {"none", "absent"}) {
    EXPECT_FALSE(config.has(key));
    EXPECT_EQ(config.count(key, 7), 7);
    EXPECT_THAT(config.numbers(key), IsEmpty());
    EXPECT_THAT(config.section(key).keys(), IsEmpty());
  }
  EXPECT_FAILURE(config.number("limit", 1), R"(limit is "Infinity")");
  EXPECT_TRUE(config.is_null("none") && !config.is_null("absent"));
}

TEST(Config, ASectionOutlivesItsParent) {
  const Config inner = parse(R"({"a": {"b": {"c": "text"}}})").section("a").section("b");
  EXPECT_EQ(inner.text("c"), "text");
  EXPECT_FAILURE(inner.number("c"), R"(c.json: a.b.c is "text"; expected a number)");
}

TEST(Config, ErrorsNameTheFileTheKeyAndTheValue) {
  EXPECT_FAILURE(parse("[1]"), "c.json holds a JSON array");
  EXPECT_FAILURE(parse(R"({"a": )"), "c.json");
  EXPECT_FAILURE(parse("{}").count("n"), "c.json: n is missing");
  for (const char* value : {"0", "-1", "1.5", "2147483648", "\"8\"", "true", "[8]"}) {
    EXPECT_FAILURE(parse(fmt::format(R"({{"n": {}}})", value)).count("n", 1),
                   fmt::format("n is {}; expected a whole number from 1", value));
  }
  const Config config = parse(R"({"zero": 0, "mixed": [1, "a"], "object": {"a": 1}})");
  EXPECT_FAILURE(config.positive("zero"), "above 0");
  EXPECT_FAILURE(config.flag("zero", false), "true or false");
  EXPECT_FAILURE(config.text("zero"), "expected a string");
  EXPECT_FAILURE(config.section("zero"), "expected an object");
  EXPECT_FAILURE(config.numbers("mixed"), "list of numbers");
  EXPECT_FAILURE(config.numbers("object"), "list of numbers");
  EXPECT_FAILURE(config.texts("mixed"), "list of strings");
}

TEST(Config, WhatAFamilyCannotRunIsRefusedByName) {
  for (const auto& [setting, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("model_type": "gpt2")", "model_type is \"gpt2\"; the architectures that yoke runs are llama"},
           {R"("hidden_act": "gelu")", "hidden_act is \"gelu\""},
           {R"("num_key_value_heads": 2)", "must divide the 5 attention heads"},
           {R"("head_dim": 7)", "head_dim is 7"},
           {R"("num_hidden_layers": 1000000)", "the limit is"},
           {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
           {R"("rope_scaling": {"type": "longrope"})", "rope_scaling.type is \"longrope\""},
           {R"("rope_parameters": {"rope_type": "yarn"})", "rope_parameters.factor is missing"},
           {R"("rms_norm_eps": 1e-320)", "expected a number of at least 1e-18"},
           {R"("rope_theta": 1e39)", "expected a number from -1e18 to 1e18"},
           {R"("rope_theta": 1, "rope_scaling": {"type": "yarn", "factor": 2})", "its rotation is not finite"},
           {R"("layer_types": ["full_attention"])", R"(layer_types is ["full_attention"]; expected)"},
           {R"("layer_types": ["full_attention", "mamba"])", "mamba"},
           {R"("torch_dtype": "int8")", "torch_dtype is \"int8\""}}) {
    std::string text = tiny_configs()[1];
    text.insert(text.size() - 1, ", " + setting);  // Of two equal keys, the later one counts.
    EXPECT_FAILURE(RandomModel{text}, message);
  }
}

TEST(Model, RefusesAShareThatNoPlanCouldHold) {
  const RandomModel tiny(tiny_configs()[1]);
  for (const Share& share :
       {Share{.rank = 1}, Share{.layers = {0, 3}}, Share{.team = {0, 2}}, Share{.proportions = {0}},
        Share{.team = {0, 2}, .proportions = {2, -1}}, Share{.next_team = {1, SIZE_MAX}}}) {
    EXPECT_FAILURE(tiny.program(share), "is malformed");
  }
}

TEST(Config, AnUnknownQuantisationIsRefused) {
  const Config config = parse(R"({"quantization_config": {"quant_method": "bitsandbytes"}})");
  EXPECT_FAILURE(open_stored_weights("unused", config), "bitsandbytes");
  EXPECT_FAILURE(make_random_weights(config), "bitsandbytes");
}

}  // namespace
}  // namespace yoke

// Whole models, on one rank and split, against the oracle on one rank.
#include <algorithm>

#include "oracle/tiny_models.h"
#include "plan/plan.h"
#include "program/cost.h"
#include "program/halves.h"
#include "unit/comm/ranks.h"
#include "unit/cpu/comparison.h"

namespace yoke {
namespace {

// A logit has some 20 products behind it, whose inputs each move by up to 0.7% in 8-bit blocks. They add up to a
// standard deviation of 3%, and this is five of them.
constexpr double kRoundedModel = 0.15;

Script conversation(const RandomModel& tiny) {
  Script script(tiny.model->shape().vocabulary, ProgramCost(tiny.whole_program(), true).window());
  script.add({{0, 0, 63}});
  script.add({{0, 63, 1}});
  script.add({{0, 64, 75, Output::none}});
  script.add({{1, 0, 9}, {0, 139, 1}});
  script.add({{0, 140, 1}, {1, 9, 1}});
  return script;
}

TEST(Models, EveryFamilyOnOneRank) {
  for (const std::string& config : tiny_configs()) {
    for (const std::string& quantization : quantizations()) {
      SCOPED_TRACE(config + quantization);
      const RandomModel tiny(config, quantization);
      expect_like_oracle(tiny.whole_program(), *tiny.weights, conversation(tiny), kRoundedModel);
    }
  }
}

// The oracle is held to the same Steps without the wrong guesses, so that it cannot share a mistake.
TEST(Models, WrongGuessesLeaveNoTrace) {
  for (const std::string& config : tiny_configs()) {
    SCOPED_TRACE(config);
    const RandomModel tiny(config);
    const Program program = tiny.whole_program();
    const size_t vocabulary = tiny.model->shape().vocabulary, window = ProgramCost(program, true).window();
    const Script guessing = Script(vocabulary, window).add_guesses();
    expect_like_oracle(program, *tiny.weights, guessing, kRoundedModel);

    std::vector<TokenId> kept;
    for (const Step& step : guessing.steps()) {
      for (const SequenceStep& each : step.sequences) {
        if (each.sequence != 0) continue;
        kept.resize(each.position);
        kept.insert(kept.end(), each.tokens.begin(), each.tokens.end());
      }
    }
    Script plain(vocabulary, window);
    plain.add({{0, 0, kept.size()}}).sequences[0].tokens = kept;
    const auto last_row = [&](const Script& script) {
      const std::vector<float> logits = run_script(oracle_target(), program, *tiny.weights, script).back().logits;
      return std::vector(logits.end() - static_cast<ptrdiff_t>(vocabulary), logits.end());
    };
    EXPECT_EQ(last_row(guessing), last_row(plain));
  }
}

void check_split(const RandomModel& tiny, const Layout& layout, const Groups& groups, const Script& script) {
  const Results expected = run_script(oracle_target(), tiny.whole_program(), *tiny.weights, script);
  const Plan plan = make_plan(*tiny.model, *tiny.weights, layout);
  // Exchanges are the same on every instruction set.
  std::vector<Target> chosen = {oracle_target()};
  for (const bool precise : {true, false}) {
    std::vector<Target> all = targets();
    std::erase_if(all, [&](const Target& target) { return target.precise != precise || target.threads > 2; });
    chosen.push_back(precise ? all.back() : all.front());
  }
  for (const Target& target : chosen) {
    std::vector<Results> results(groups.size());
    on_each(groups, [&](Group& group) {
      const Program program = tiny.program(plan.share_of(group.rank()));
      results[group.rank()] = run_script(target, program, *tiny.weights, script, group);
    });
    for (size_t rank = 0; rank < groups.size(); ++rank) {
      const bool is_last = plan.share_of(rank).is_last_stage();
      expect_results(target, results[rank], is_last ? expected : Results(expected.size()), kRoundedModel);
      if (is_last) expect_results(target, results[rank], results.back(), 0);
    }
  }
}

TEST(Models, EveryFamilyInTensorPipelineAndMixedLayouts) {
  for (const Layout& layout :
       {Layout{2, 1, {1, 3}}, Layout{3, 3}, Layout{3, 2}, Layout{4, 1},
        Layout{.nodes = 2, .experts = ExpertPlacement::whole}, Layout{.nodes = 4, .experts = ExpertPlacement::split}}) {
    const Groups groups = join(layout.nodes, Transport::automatic);
    for (const std::string& config : tiny_configs()) {
      for (const std::string& quantization : quantizations()) {
        SCOPED_TRACE(fmt::format("{} nodes, {} stages, {} {}", layout.nodes, layout.stages, config, quantization));
        const RandomModel tiny(config, quantization);
        check_split(tiny, layout, groups, conversation(tiny));
      }
    }
  }
}

// The middle of these Steps falls inside a sequence with each kind of output, between two sequences, and among guesses.
TEST(Models, StepsThatAreLargeEnoughToHalveInTensorLayouts) {
  for (const Layout& layout : {Layout{.nodes = 2, .experts = ExpertPlacement::whole}, Layout{3, 1}}) {
    const Groups groups = join(layout.nodes, Transport::automatic);
    for (const std::string& config : tiny_configs()) {
      SCOPED_TRACE(fmt::format("{} nodes, {}", layout.nodes, config));
      const RandomModel tiny(config);
      const Plan plan = make_plan(*tiny.model, *tiny.weights, layout);
      ASSERT_LE(fewest_tokens_to_halve(tiny.program(plan.share_of(0))), 260);
      Script script(tiny.model->shape().vocabulary, ProgramCost(tiny.whole_program(), true).window());
      script.add({{1, 0, 3}, {0, 0, 258}});
      script.add({{0, 258, 1}, {1, 3, 259, Output::sample}});
      script.add({{2, 0, 130, Output::none}, {1, 262, 130}});
      script.add({{3, 0, 126, Output::none}, {0, 259, 8, Output::logits, 7}, {2, 130, 126, Output::none}});
      script.keep(0, 3);
      script.add({{0, 263, 1}, {1, 392, 1}, {2, 256, 1}});
      check_split(tiny, layout, groups, script);
    }
  }
}

// Each rank has another instruction set, and only the first has the router.
TEST(Models, UnlikeRanksShareTheirChoiceOfExperts) {
  const RandomModel tiny(R"({"model_type": "qwen3_moe", "vocab_size": 101, "num_hidden_layers": 2, "hidden_size": 48,
      "moe_intermediate_size": 24, "num_experts": 7, "num_experts_per_tok": 2, "num_attention_heads": 3,
      "max_position_embeddings": 512})");
  const Script script = conversation(tiny);
  const Results expected = run_script(oracle_target(), tiny.whole_program(), *tiny.weights, script);
  const Plan plan = make_plan(*tiny.model, *tiny.weights, {.nodes = 2, .experts = ExpertPlacement::whole});
  std::vector<Target> precise = targets();
  std::erase_if(precise, [](const Target& target) { return !target.precise || target.threads > 1; });
  on_each(join(2, Transport::automatic), [&](Group& group) {
    Share share = plan.share_of(group.rank());
    share.team_rounds_alike = false;
    const Program program = tiny.program(share);
    const auto is_router = [](const WeightSlice& slice) { return slice.spec.role == WeightRole::router; };
    EXPECT_EQ(std::ranges::any_of(program.matrices, is_router), group.rank() == 0);
    const Target& target = group.rank() == 0 ? precise.front() : precise.back();
    expect_results(target, run_script(target, program, *tiny.weights, script, group), expected, kTight);
  });
}

}  // namespace
}  // namespace yoke

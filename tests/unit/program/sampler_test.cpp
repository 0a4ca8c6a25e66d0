#include "program/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "oracle/dice.h"
#include "unit/comm/ranks.h"

namespace yoke {
namespace {

using testing::Each;
using testing::ElementsAre;
using Row = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity(), kNan = std::numeric_limits<float>::quiet_NaN();

// The definition, on one whole row: the logits after bias and penalties, and -infinity for what the filters drop.
Row plain_logits(Row row, const SequenceStep& sequence) {
  const Sampling& sampling = sequence.sampling;
  const auto& [history, generated_from, allowed] = Sampler::Row{sequence, 0}.conditions();
  for (const auto& [token, bias] : sampling.logit_bias) row[token] += bias;
  for (const TokenId token : std::set(history.begin(), history.end())) {
    row[token] = row[token] > 0 ? row[token] / sampling.repetition_penalty : row[token] * sampling.repetition_penalty;
    const auto times = std::count(history.begin() + generated_from, history.end(), token);
    if (times != 0) row[token] -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(times);
  }
  std::vector<size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return row[a] > row[b]; });
  if (sampling.top_k != 0 && sampling.top_k < order.size()) order.resize(sampling.top_k);
  if (sampling.temperature == 0) order.resize(1);

  const auto weight = [&](size_t token) {
    return std::exp((double{row[token]} - row[order[0]]) / sampling.temperature);
  };
  double total = 0, before = 0;
  for (const size_t token : order) total += weight(token);
  Row kept(row.size(), -kInfinity);
  for (const size_t token : order) {
    const bool passes = (sampling.top_p == 1 || before < sampling.top_p * total) && weight(token) >= sampling.min_p;
    if (passes || token == order[0]) kept[token] = row[token];
    before += weight(token);
  }
  return kept;
}

SequenceStep sampled(Sampling sampling, uint32_t position = 0) {
  return {.position = position, .tokens = {0}, .output = Output::sample, .sampling = std::move(sampling)};
}

// `rows` has the whole vocabulary, of which this rank takes its part.
StepResult run_part(Group& group, const std::vector<size_t>& offsets, const Step& step, const std::vector<Row>& rows) {
  Row own;
  for (const Row& row : rows) {
    own.insert(own.end(), row.data() + offsets[group.rank()], row.data() + offsets[group.rank() + 1]);
  }
  StepResult result;
  const Share share{.rank = group.rank(), .team = {0, group.size()}};
  Sampler(group, share, offsets, {.sequences = step.sequences.size()}).run(step, own, result);
  return result;
}

StepResult run_alone(const Step& step, const std::vector<Row>& rows) {
  return run_part(*join(1, Transport::automatic)[0], {0, rows[0].size()}, step, rows);
}

TokenId draw(const Row& row, const SequenceStep& sequence) { return run_alone({{}, {sequence}}, {row}).samples.at(0); }

// How often each token comes up, over so many seeds or positions.
std::vector<size_t> count_draws(const Row& row, const SequenceStep& sequence, size_t draws, bool vary_seed = true) {
  Step step{{}, std::vector(draws, sequence)};
  for (uint32_t i = 0; i < draws; ++i) {
    if (vary_seed) step.sequences[i].sampling.seed = i;
    if (!vary_seed) step.sequences[i].position = i;
  }
  std::vector<size_t> counts(row.size());
  for (const TokenId token : run_alone(step, std::vector(draws, row)).samples) ++counts.at(token);
  return counts;
}

std::vector<size_t> kept_set(const Row& row, const Sampling& sampling) {
  const std::vector<size_t> counts = count_draws(row, sampled(sampling), 2000);
  std::vector<size_t> tokens;
  for (size_t token = 0; token < counts.size(); ++token) {
    if (counts[token] != 0) tokens.push_back(token);
  }
  return tokens;
}

// Quarters, so that there are ties.
Row random_row(Dice& dice, size_t size) {
  Row row(size);
  for (float& logit : row) logit = dice.below(20) == 0 ? -kInfinity : std::round(dice.between(-12, 12)) / 4;
  row[dice.below(size)] = dice.between(-3, 3);
  return row;
}

SequenceStep random_sequence(Dice& dice, size_t vocabulary) {
  const auto token = [&] { return static_cast<TokenId>(dice.below(vocabulary)); };
  const auto maybe = [&](float least, float most, float off) {
    return dice.below(2) == 0 ? off : dice.between(least, most);
  };
  SequenceStep sequence = sampled({.repetition_penalty = maybe(0.5F, 2, 1),
                                   .presence_penalty = maybe(-2, 2, 0),
                                   .frequency_penalty = maybe(-1, 1, 0),
                                   .temperature = dice.below(6) == 0 ? 0 : dice.between(0.2F, 3),
                                   .top_k = std::array{0U, 0U, 0U, 1U, 2U, 7U, 256U, 257U, 5000U}[dice.below(9)],
                                   .top_p = maybe(0, 1, 1),
                                   .min_p = maybe(0, 1, 0),
                                   .seed = dice.below(1000)},
                                  dice.below(1000));
  for (size_t i = dice.below(4); i != 0; --i) sequence.sampling.logit_bias.emplace_back(token(), dice.between(-4, 4));
  Conditions& conditions = sequence.conditions.emplace_back();
  for (size_t i = dice.below(40); i != 0; --i) conditions.history.push_back(token());
  conditions.generated_from = dice.from_to(0, conditions.history.size());
  return sequence;
}

TEST(Sampler, GreedyTakesTheFirstOfEqualLogits) {
  EXPECT_EQ(draw({-3, -1, -2, -1}, sampled({})), 1);
  EXPECT_EQ(draw({-3, -1, -2, -1}, sampled({.temperature = 5, .top_k = 1})), 1);
}

TEST(Sampler, BiasComesBeforePenaltiesAndOnlyRepetitionSeesThePrompt) {
  SequenceStep sequence = sampled({{{0, 4}, {1, 4}}, 2, 1, 0.5});
  sequence.conditions = {{.history = {0, 1, 0, 1, 1, 2}, .generated_from = 3}};
  // Token 0: (2 + 4) / 2. Token 1: (2 + 4) / 2 - 1 - 2 * 0.5. Token 2: -1 * 2 - 1 - 0.5.
  for (const auto& [token, logit, expected] : {std::tuple{0, 2.0F, 3.0F}, {1, 2.0F, 1.0F}, {2, -1.0F, -3.5F}}) {
    Row row(4, -100);
    row[token] = logit;
    row[3] = expected - 0.01F;
    EXPECT_EQ(draw(row, sequence), token);
    row[3] = expected + 0.01F;
    EXPECT_EQ(draw(row, sequence), 3);
  }
}

TEST(Sampler, EachFilterKeepsItsSet) {
  Row row = {0.15F, 0.4F, 0.05F, 0.3F, 0.1F, 0};
  for (float& logit : row) logit = std::log(logit);
  EXPECT_THAT(kept_set(row, {.temperature = 1}), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_k = 3}), ElementsAre(0, 1, 3));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_k = 100}), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_p = 0}), ElementsAre(1));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_p = 0.69F}), ElementsAre(1, 3));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_p = 0.71F}), ElementsAre(0, 1, 3));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .min_p = 0.24F}), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .min_p = 0.26F}), ElementsAre(0, 1, 3));
  EXPECT_THAT(kept_set(row, {.temperature = 1, .min_p = 1}), ElementsAre(1));
  // Top-p sees what top-k and the temperature leave.
  EXPECT_THAT(kept_set(row, {.temperature = 1, .top_k = 2, .top_p = 0.55F}), ElementsAre(1));
  EXPECT_THAT(kept_set(row, {.temperature = 0.5F, .top_p = 0.55F}), ElementsAre(1));
  EXPECT_THAT(kept_set(row, {.temperature = 1e-30F, .top_p = 0.9F}), ElementsAre(1));
}

// A token's noise does not depend on the settings, so a draw must equal a bare one from the plain logits.
TEST(Sampler, RandomSettingsAgreeWithTheDefinition) {
  Dice dice;
  for (int trial = 0; trial < 4000; ++trial) {
    const Row row = random_row(dice, std::array{1, 5, 30, 700}[trial % 4]);
    const SequenceStep sequence = random_sequence(dice, row.size());
    const Sampling bare{.temperature = sequence.sampling.temperature, .seed = sequence.sampling.seed};
    ASSERT_EQ(draw(row, sequence), draw(plain_logits(row, sequence), sampled(bare, sequence.position))) << trial;
  }
}

TEST(Sampler, DrawsPassAChiSquaredTestOverSeedsAndOverPositions) {
  constexpr size_t kDraws = 20'000;
  Dice dice;
  Row row(24);
  for (float& logit : row) logit = dice.between(-2, 2);
  for (const Sampling& sampling :
       {Sampling{.temperature = 1}, Sampling{.temperature = 0.7F, .top_k = 12},
        Sampling{.temperature = 2.5F, .top_p = 0.8F}, Sampling{.temperature = 1, .min_p = 0.1F}}) {
    std::vector<double> weights;
    for (const float logit : plain_logits(row, sampled(sampling)))
      weights.push_back(std::exp(logit / sampling.temperature));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const bool vary_seed : {true, false}) {
      const std::vector<size_t> counts = count_draws(row, sampled(sampling), kDraws, vary_seed);
      double chi_squared = 0;
      for (size_t token = 0; token < row.size(); ++token) {
        const double expected = kDraws * weights[token] / total;
        if (expected != 0 || counts[token] != 0) chi_squared += std::pow(counts[token] - expected, 2) / expected;
      }
      EXPECT_LT(chi_squared, 57.1);  // Exceeded once in 10,000 times with 23 degrees of freedom.
    }
  }
}

TEST(Sampler, ADrawDependsOnThePositionAndNotOnTheChunking) {
  const Row row(1000);
  SequenceStep chunk = sampled({.temperature = 1}, 10);
  chunk.tokens.resize(5);
  EXPECT_EQ(draw(row, chunk), draw(row, sampled({.temperature = 1}, 14)));
  EXPECT_NE(draw(row, chunk), draw(row, sampled({.temperature = 1}, 15)));
}

void on_every_split(const Step& step, const std::vector<Row>& rows,
                    const std::function<void(const StepResult&)>& check) {
  for (const std::vector<size_t>& offsets :
       {std::vector<size_t>{0, 600}, {0, 1, 600}, {0, 333, 338, 600}, {0, 20, 300, 599, 600}}) {
    on_each(join(offsets.size() - 1, Transport::automatic), [&](Group& group) {
      SCOPED_TRACE(fmt::format("rank {} of {}", group.rank(), group.size()));
      check(run_part(group, offsets, step, rows));
    });
  }
}

TEST(Sampler, AMixedBatchOnUnequalRanksDrawsAsEachRowDoesAlone) {
  Dice dice;
  Step step;
  std::vector<Row> rows;
  StepResult expected;
  for (size_t i = 0; i < 300; ++i) {
    SequenceStep& sequence = step.sequences.emplace_back(random_sequence(dice, 600));
    sequence.tokens.resize(dice.from_to(1, 3));
    if (i % 7 == 3) sequence.output = i % 2 == 0 ? Output::none : Output::logits, sequence.conditions = {};
    for (size_t output = 0; output < sequence.output_rows(); ++output) {
      const Row& row = rows.emplace_back(random_row(dice, 600));
      if (sequence.output == Output::sample) expected.samples.push_back(draw(row, sequence));
      if (sequence.output == Output::logits) expected.logits.insert(expected.logits.end(), row.begin(), row.end());
    }
  }
  on_every_split(step, rows, [&](const StepResult& result) {
    EXPECT_EQ(result.samples, expected.samples);
    EXPECT_EQ(result.logits, expected.logits);
  });
}

TEST(Sampler, EachCheckedRowDrawsAsIfItWereTheLast) {
  Dice dice;
  Step step;
  std::vector<Row> rows;
  std::vector<TokenId> expected;
  for (size_t i = 0; i < 60; ++i) {
    SequenceStep alone = random_sequence(dice, 600), checked = alone;
    checked.output = Output::checks, checked.guesses = dice.from_to(1, 4), checked.conditions = {};
    checked.tokens.resize(1 + checked.guesses);
    for (size_t row = 0; row <= checked.guesses; ++row, ++alone.position) {
      alone.conditions = random_sequence(dice, 600).conditions;
      if (dice.below(2) == 0) alone.conditions[0].allowed.assign(19, 0x11111111U << dice.below(4));
      checked.conditions.push_back(alone.conditions[0]);
      expected.push_back(draw(rows.emplace_back(random_row(dice, 600)), alone));
    }
    step.sequences.push_back(checked);
  }
  on_every_split(step, rows, [&](const StepResult& result) { EXPECT_EQ(result.samples, expected); });
}

// In every way of sampling and every split.
void expect_always(const Row& row, TokenId token, const std::vector<std::pair<TokenId, float>>& bias = {}) {
  Step step;
  for (Sampling sampling : {Sampling(), Sampling{.temperature = 1}, Sampling{.temperature = 1, .top_k = 9},
                            Sampling{.temperature = 1, .top_k = 300}, Sampling{.temperature = 1, .top_p = 0.5F},
                            Sampling{.temperature = 1, .min_p = 0.5F}}) {
    sampling.logit_bias = bias;
    step.sequences.push_back(sampled(sampling));
  }
  on_every_split(step, std::vector(step.sequences.size(), row), [&](const StepResult& result) {
    EXPECT_THAT(result.samples, testing::AllOf(testing::SizeIs(6), Each(token)));
  });
}

TEST(Sampler, ANanAnywhereGivesNoToken) {
  for (const size_t place : {0, 335, 599}) {
    Row row(600);
    row[100] = kInfinity;
    row[place] = kNan;
    expect_always(row, kNoToken);
  }
}

TEST(Sampler, AMaskLeavesOnlyItsTokens) {
  Row row(600);
  row[100] = 50;
  std::vector<uint32_t> allowed(11);  // Tokens past its end are forbidden too.
  allowed[335 / 32] = 1U << 335 % 32;
  Step step;
  for (const Sampling& sampling : {Sampling(), Sampling{.temperature = 1}, Sampling{.temperature = 1, .top_k = 9},
                                   Sampling{.logit_bias = {{7, 99}}, .temperature = 1, .top_p = 0.5F}}) {
    step.sequences.emplace_back(sampled(sampling)).conditions = {{.allowed = allowed}};
  }
  step.sequences.emplace_back(sampled({})).conditions = {{.allowed = {0}}};
  step.sequences.push_back(sampled({}));
  on_every_split(step, std::vector(step.sequences.size(), row), [](const StepResult& result) {
    EXPECT_THAT(result.samples, ElementsAre(335, 335, 335, 335, kNoToken, 100));
  });
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  Row row(600, 3);  // In proportion: 1 for each, but 100 and 302 for two of them, which makes 1000.
  row[5] += std::log(100.F), row[500] += std::log(302.F);
  Step step{{}, {sampled({.logit_bias = {{335, 9}}}), sampled({}), sampled({})}};
  step.sequences[0].wants_logprobs = step.sequences[2].wants_logprobs = true;
  step.sequences[0].top_logprobs = 2;
  const auto near = [](float probability) { return testing::FloatNear(std::log(probability), 1e-5F); };
  on_every_split(step, {row, Row(600), row}, [&](const StepResult& result) {
    EXPECT_THAT(result.samples, ElementsAre(335, 0, 500));
    const auto top = ElementsAre(testing::Pair(500, near(0.302F)), testing::Pair(5, near(0.1F)));
    EXPECT_THAT(result.logprobs,
                ElementsAre(testing::FieldsAre(near(0.001F), top), testing::FieldsAre(near(0.302F), ElementsAre())));
  });
}

TEST(Sampler, ForbiddenTokensAreNeverDrawn) {
  Row row(600, -kInfinity);
  expect_always(row, kNoToken);
  row[335] = -1e30F;
  expect_always(row, 335);
  expect_always(row, kNoToken, {{335, -kInfinity}});
}

}  // namespace
}  // namespace yoke

#include "engine/device_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>

#include "engine/engine.h"
#include "engine/model_text.h"

namespace yoke {
namespace {

// Two chunks and two pages, which is longer than the built-in models' windows.
constexpr size_t kPromptTokens = 90, kChunkTokens = 56, kShortPromptTokens = 4, kReplyTokens = 10;
constexpr Workload kWorkload{.step_tokens = kChunkTokens, .all_logits = true, .max_context = 128};

// A trained model is less sensitive to rounding on prose than on random tokens.
constexpr std::string_view kProse =
    "The river leaves the hills as a narrow stream, and widens as it crosses the plain. Farmers have drawn its water "
    "for three thousand years, first with buckets and later with wheels and pumps. In spring it floods the low fields "
    "and leaves a layer of fine dark soil, in which they plant wheat, beans and onions. By the end of summer it is "
    "shallow enough for children to wade across, and the boats wait on the bank until the rains return in October.";

using Tokens = std::vector<TokenId>;
using Rows = std::vector<std::vector<float>>;  // [token][vocabulary]

struct Continuation {
  Tokens text;  // The prompt, and then the tokens.
  std::vector<event::Token> tokens;
};

struct Observation {
  Rows prompt_logits;
  std::vector<Continuation> replies;
};

Tokens make_prompt(const ModelSource& source, size_t vocabulary) {
  Tokens prompt = ModelText(source).encode_raw_prompt(kProse);
  prompt.resize(std::min(prompt.size(), kPromptTokens));
  for (TokenId& token : prompt) token = static_cast<TokenId>(static_cast<size_t>(token) % vocabulary);
  return prompt;
}

Rows score(Engine& engine, const Tokens& tokens) {
  Rows rows;
  engine.score(tokens,
               [&](size_t /*index*/, std::span<const float> row) { rows.emplace_back(row.begin(), row.end()); });
  return rows;
}

Continuation decode(Engine& engine, Tokens prompt, std::optional<size_t> top_logprobs) {
  engine.scheduler().take_events();
  engine.scheduler().add(
      {.prompt = prompt, .max_tokens = kReplyTokens, .reuse_cache = false, .top_logprobs = top_logprobs});
  while (engine.submit_steps()) engine.await_result();
  Continuation reply{std::move(prompt)};
  for (const auto& [id, event] : engine.scheduler().take_events()) {
    if (const auto* failed = std::get_if<event::Failed>(&event)) throw Error(failed->message);
    if (const auto* token = std::get_if<event::Token>(&event)) {
      reply.text.push_back(token->id);
      reply.tokens.push_back(*token);
    }
  }
  if (reply.tokens.size() != kReplyTokens) fail("it gave {} tokens; expected {}", reply.tokens.size(), kReplyTokens);
  return reply;
}

// A device may choose a plain greedy token by itself, on another path than that which gives log-probabilities.
Observation observe(Engine& engine, const Tokens& prompt) {
  Tokens opening = prompt;
  opening.resize(std::min(opening.size(), kShortPromptTokens));
  return {score(engine, prompt), {decode(engine, prompt, kMostTopLogprobs), decode(engine, opening, std::nullopt)}};
}

double root_mean_square(const auto& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

double relative_error(const std::vector<double>& differences, std::span<const float> expected) {
  const double error = root_mean_square(differences) / root_mean_square(expected);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

double row_error(std::span<const float> logits, std::span<const float> expected) {
  std::vector<double> differences(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) differences[i] = static_cast<double>(logits[i]) - expected[i];
  return relative_error(differences, expected);
}

// The differences are how far the token falls short of the CPU's best, and those of any log-probabilities.
double token_error(const event::Token& token, std::span<const float> expected) {
  const double best = std::ranges::max(expected);
  std::vector<double> differences = {best - expected[token.id]};
  if (token.logprobs) {
    double total = 0;
    for (const float logit : expected) total += std::exp(logit - best);
    for (const auto& [id, logprob] : token.logprobs->top) {
      differences.push_back(logprob - (expected[id] - best - std::log(total)));
    }
  }
  return relative_error(differences, expected);
}

double summarise(std::vector<double> errors, bool is_precise) {
  std::ranges::sort(errors);
  return is_precise || std::isinf(errors.back()) ? errors.back() : errors[errors.size() / 2];
}

// Replies that part ways at a near tie are each judged on their own tokens.
class Judge {
 public:
  explicit Judge(Deployment on_cpu) : engine_(std::move(on_cpu)) {}

  void judge(const Observation& seen, bool is_precise, DeviceCheck& check) {
    std::vector<double> errors;
    const Rows& expected = logits_of(seen.replies.front().text);
    for (const std::vector<float>& row : seen.prompt_logits) errors.push_back(row_error(row, expected[errors.size()]));
    check.prefill_error = summarise(errors, is_precise);
    for (const Continuation& reply : seen.replies) {
      const Rows& rows = logits_of(reply.text);
      const size_t prompt_size = reply.text.size() - reply.tokens.size();
      errors.clear();
      // The first token is the prefill's.
      for (size_t i = 1; i < reply.tokens.size(); ++i) {
        errors.push_back(token_error(reply.tokens[i], rows[prompt_size + i - 1]));
      }
      check.decode_error = std::max(check.decode_error, summarise(errors, is_precise));
    }
  }

 private:
  const Rows& logits_of(const Tokens& text) {
    Rows& rows = known_[text];
    if (rows.empty()) rows = score(engine_, text);
    return rows;
  }

  Engine engine_;
  std::map<Tokens, Rows> known_;
};

}  // namespace

std::vector<DeviceCheck> check_against_cpu(const ModelSource& source, std::span<const ClusterOptions> runs) {
  const ClusterOptions& first = runs.front();
  ClusterOptions on_cpu{
      .devices = {"cpu"}, .threads = first.threads, .precise = true, .rank_program = first.rank_program};
  on_cpu.layout.layers = first.layout.layers;
  Deployment reference = plan_deployment(source, on_cpu, kWorkload);
  const Tokens prompt = make_prompt(source, reference.shape.vocabulary);
  reference.require_context(prompt.size() + kReplyTokens, "the check");

  std::vector<DeviceCheck> checks(runs.size());
  std::vector<Observation> observations(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    checks[i].tolerance = runs[i].precise ? kPreciseTolerance : kFastTolerance;
    try {
      Engine engine(plan_deployment(source, runs[i], kWorkload));
      checks[i].device = engine.reports().front().device;
      observations[i] = observe(engine, prompt);
    } catch (const Error& error) {
      checks[i].problem = error.what();
    }
  }
  Judge judge(std::move(reference));
  for (size_t i = 0; i < runs.size(); ++i) {
    if (checks[i].problem.empty()) judge.judge(observations[i], runs[i].precise, checks[i]);
  }
  return checks;
}

}  // namespace yoke

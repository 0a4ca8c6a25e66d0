#include "engine/sequence.h"

#include <algorithm>

namespace yoke {
namespace {

// A template ends a prompt with the reply's header, which the next prompt may spell differently.
constexpr size_t kHeaderTokens = 16;
// Of the hints, so many from each end.
constexpr size_t kMostHints = 2;

}  // namespace

void Sequence::plan_branch_points(size_t common) {
  const size_t length = request.prompt.size();
  std::set<size_t>& points = run.branch_points;
  for (const size_t hint : request.branch_points) {
    if (hint > run.position && hint < length) points.insert(hint);
  }
  while (points.size() > 2 * kMostHints) points.erase(std::next(points.begin(), kMostHints));
  const bool has_late_hint = !points.empty() && *points.rbegin() + kPageTokens >= length;
  if (!has_late_hint && length > run.position + kHeaderTokens) points.insert(length - kHeaderTokens);
  // Where two prompts have parted, a third probably will.
  if (common >= run.position + kPageTokens) branch_near(common);
}

// With recurrent state, each point costs a Step and a snapshot.
size_t Sequence::branch_near(size_t position) {
  const auto after = run.branch_points.upper_bound(position);
  if (after != run.branch_points.begin() && *std::prev(after) + kPageTokens > position) return *std::prev(after);
  return *run.branch_points.insert(position).first;
}

// It travels with every Step, so it holds no more of the prompt than counts: only the repetition penalty looks there,
// and only at which tokens occur.
void Sequence::add_history(Conditions& conditions) {
  const size_t end = tokens.size() + run.awaited + run.guesses.size();
  const size_t first = request.penalty_context == 0 ? 0 : end - std::min(request.penalty_context, end);
  const size_t first_generated = std::max(first, request.prompt.size());
  std::vector<TokenId>& history = conditions.history;
  if (request.sampling.repetition_penalty != 1 && first == 0) {
    if (std::vector<TokenId>& distinct = distinct_prompt_tokens; distinct.empty()) {
      std::ranges::sort(distinct = request.prompt);
      distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    }
    history = distinct_prompt_tokens;
  } else if (request.sampling.repetition_penalty != 1 && first < first_generated) {
    history.assign(tokens.data() + first, tokens.data() + first_generated);
  }
  conditions.generated_from = history.size();
  const size_t first_known = std::min(first_generated, tokens.size());
  history.insert(history.end(), tokens.data() + first_known, tokens.data() + tokens.size());
  if (run.awaited != 0) history.push_back(kPreviousSample);
  history.insert(history.end(), run.guesses.begin() + static_cast<ptrdiff_t>(first_generated - first_known),
                 run.guesses.end());
}

// Of the sample that follows all that is known, awaited or guessed.
Conditions Sequence::next_conditions(size_t vocabulary) {
  Conditions conditions;
  if (request.constraint) {
    conditions.allowed.resize(divide_up(vocabulary, 32));
    if (!request.constraint->fill_mask(conditions.allowed)) conditions.allowed.clear();
  }
  if (request.sampling.has_penalties()) add_history(conditions);
  return conditions;
}

SequenceStep Sequence::advance(size_t count, std::span<const TokenId> guesses, size_t vocabulary, uint64_t step) {
  const size_t end = run.position + count;
  SequenceStep entry{run.slot, static_cast<uint32_t>(run.position)};
  entry.tokens =
      run.awaited != 0 ? std::vector{kPreviousSample} : std::vector(tokens.data() + run.position, tokens.data() + end);
  entry.output = output == Output::sample && end < tokens.size() ? Output::none : output;
  if (entry.output == Output::none) entry.next_token = tokens[end];
  if (entry.output == Output::sample) {
    const bool has_conditions = request.constraint || request.sampling.has_penalties();
    if (has_conditions) entry.conditions.push_back(next_conditions(vocabulary));
    for (const TokenId guess : guesses) {
      if (request.constraint && !allows(entry.conditions.back().allowed, guess)) break;
      if (request.constraint) request.constraint->accept(guess);
      run.guesses.push_back(guess), entry.tokens.push_back(guess);
      if (has_conditions) entry.conditions.push_back(next_conditions(vocabulary));
    }
    entry.guesses = run.guesses.size();
    if (entry.guesses != 0) entry.output = Output::checks;
    entry.sampling = request.sampling;
    entry.wants_logprobs = request.top_logprobs.has_value();
    entry.top_logprobs = request.top_logprobs.value_or(0);
    ++run.awaited;
    run.last_step = step;
  }
  run.position = end;
  return entry;
}

void Sequence::settle_guesses(size_t right) {
  const size_t wrong = std::exchange(run.guesses, {}).size() - right;
  run.position += right;
  if (request.constraint && wrong != 0) request.constraint->roll_back(wrong);
}

}  // namespace yoke

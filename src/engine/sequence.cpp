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
void Sequence::add_history(SequenceStep& entry, size_t end) {
  const size_t first = request.penalty_context == 0 ? 0 : end - std::min(request.penalty_context, end);
  const size_t first_generated = std::max(first, request.prompt.size());
  if (request.sampling.repetition_penalty != 1 && first == 0) {
    if (std::vector<TokenId>& distinct = distinct_prompt_tokens; distinct.empty()) {
      std::ranges::sort(distinct = request.prompt);
      distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    }
    entry.history = distinct_prompt_tokens;
  } else if (request.sampling.repetition_penalty != 1) {
    entry.history.assign(tokens.data() + first, tokens.data() + first_generated);
  }
  entry.generated_from = entry.history.size();
  entry.history.insert(entry.history.end(), tokens.data() + first_generated, tokens.data() + tokens.size());
  if (run.awaited != 0) entry.history.push_back(kPreviousSample);
}

SequenceStep Sequence::advance(size_t count, size_t vocabulary, uint64_t step) {
  const size_t end = run.position + count;
  SequenceStep entry{run.slot, static_cast<uint32_t>(run.position)};
  entry.tokens =
      run.awaited != 0 ? std::vector{kPreviousSample} : std::vector(tokens.data() + run.position, tokens.data() + end);
  entry.output = output == Output::sample && end < tokens.size() ? Output::none : output;
  if (entry.output == Output::sample) {
    if (request.constraint) {
      entry.allowed.resize(divide_up(vocabulary, 32));
      if (!request.constraint->fill_mask(entry.allowed)) entry.allowed.clear();
    }
    entry.sampling = request.sampling;
    entry.wants_logprobs = request.top_logprobs.has_value();
    entry.top_logprobs = request.top_logprobs.value_or(0);
    if (request.sampling.has_penalties()) add_history(entry, end);
    ++run.awaited;
    run.last_step = step;
  }
  run.position = end;
  return entry;
}

}  // namespace yoke

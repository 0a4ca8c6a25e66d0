#include "program/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/hash.h"

namespace yoke {
namespace {

using Candidate = Sampler::Candidate;
using SampledRow = Sampler::Row;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// A faulty logit becomes this candidate, which beats every other.
constexpr Candidate kFault{kInfinity, kNoToken};
// No token: it loses to every other, and fails the row if it is all there is.
constexpr Candidate kNone{-kInfinity, kNoToken};
// A larger top-k gathers the whole row.
constexpr size_t kMostProposals = 256;

// Minus infinity is how a bias forbids a token; NaN and plus infinity come only from damaged weights.
bool is_faulty(float logit) { return !(logit < kInfinity); }

// Ties go to the lower id, as in an argmax over the whole row.
bool is_better(Candidate a, Candidate b) { return a.score > b.score || (a.score == b.score && a.token < b.token); }

bool is_greedy(const Sampling& sampling) { return sampling.temperature == 0 || sampling.top_k == 1; }

bool has_filters(const Sampling& sampling) {
  return !is_greedy(sampling) && (sampling.top_k != 0 || sampling.top_p < 1 || sampling.min_p > 0);
}

// How many candidates each rank proposes for one sample. 0 where the whole row is needed.
size_t proposal_count(const SequenceStep& sequence) {
  if (sequence.sample_count() == 0) return 0;
  if (!has_filters(sequence.sampling)) return 1;
  return sequence.sampling.top_k <= kMostProposals ? sequence.sampling.top_k : 0;
}

uint64_t noise_key(SampledRow row) {
  const SequenceStep& sequence = row.sequence;
  const size_t later_rows = sequence.output_rows() - 1 - row.index;
  return random_bits(random_bits(sequence.sampling.seed, 0),
                     sequence.position + sequence.lead + sequence.tokens.size() - later_rows);
}

// Whether the proposals are the largest logits, rather than the winner of a draw.
bool proposes_the_best(const Sampling& sampling) { return is_greedy(sampling) || has_filters(sampling); }

// Finds the largest of logit + temperature * noise.
class Draw {
 public:
  explicit Draw(SampledRow row) : key_(noise_key(row)), temperature_(row.sequence.sampling.temperature) {}

  void offer(float logit, TokenId token) {
    if (logit == -kInfinity) return;
    const uint64_t bits = random_bits(key_, token) | 1 << 11;
    // The noise is at most -log(uniform), which the leading zeros bound. That spares nearly all the logarithms.
    const float most_noise = static_cast<float>(std::countl_zero(bits) + 2) * std::numbers::ln2_v<float>;
    if (logit + temperature_ * most_noise < best_.score) return;
    const double uniform = static_cast<double>(bits >> 11) * 0x1p-53;
    const auto score = static_cast<float>(logit - temperature_ * std::log(-std::log1p(-uniform)));
    const Candidate candidate = is_faulty(score) ? kFault : Candidate{score, token};
    if (is_better(candidate, best_)) best_ = candidate;
  }

  Candidate best() const { return best_; }

 private:
  uint64_t key_;
  float temperature_;
  Candidate best_ = kNone;
};

// Writes the best of `logits` in order, filling up with kNone.
void select_best(std::span<const float> logits, size_t first_token, std::span<Candidate> best) {
  std::ranges::fill(best, kNone);  // A heap with the worst on top.
  float worst = -kInfinity;
  constexpr size_t kRun = 32;
  for (size_t i = 0; i < logits.size(); ++i) {
    // Few runs hold a better logit, and a count without branches vectorises.
    for (int better = 0; i % kRun == 0 && i + kRun < logits.size(); i += kRun) {
      for (size_t j = 0; j < kRun; ++j) better += logits[i + j] <= worst ? 0 : 1;
      if (better != 0) break;
    }
    if (logits[i] <= worst) continue;
    std::ranges::pop_heap(best, is_better);
    best.back() = is_faulty(logits[i]) ? kFault : Candidate{logits[i], static_cast<TokenId>(first_token + i)};
    std::ranges::push_heap(best, is_better);
    worst = best.front().score;
  }
  std::ranges::sort_heap(best, is_better);
}

void propose_from(SampledRow row, std::span<const Candidate> shortlist, std::span<Candidate> proposals) {
  std::ranges::fill(proposals, kNone);
  Draw draw(row);
  for (const auto [logit, token] : shortlist) {
    if (!proposes_the_best(row.sequence.sampling)) {
      draw.offer(logit, token);
      proposals[0] = draw.best();
    } else if (const Candidate each = is_faulty(logit) ? kFault : Candidate{logit, token};
               is_better(each, proposals.back())) {
      const auto place = std::ranges::upper_bound(proposals, each, is_better);
      std::shift_right(place, proposals.end(), 1);
      *place = each;
    }
  }
}

// Applies the filters to `candidates`, which include the whole row or its top k, and draws one of what remains.
TokenId filter_and_draw(SampledRow row, std::span<Candidate> candidates) {
  const Sampling& sampling = row.sequence.sampling;
  if (sampling.top_k != 0 && sampling.top_k < candidates.size()) {
    std::ranges::nth_element(candidates, candidates.begin() + sampling.top_k, is_better);
    candidates = candidates.first(sampling.top_k);
  }
  const Candidate top = *std::ranges::min_element(candidates, is_better);
  if (std::isinf(top.score)) return top.token;

  const auto weight = [&](Candidate each) { return std::exp((each.score - top.score) / sampling.temperature); };
  const auto keep_weights_from = [&](double least) {
    const auto least_score = static_cast<float>(top.score + sampling.temperature * std::log(std::min(least, 1.0)));
    const auto rest = std::ranges::partition(candidates, [&](Candidate each) { return each.score >= least_score; });
    candidates = candidates.first(candidates.size() - rest.size());
  };
  if (sampling.top_p < 1) {
    // A sum of whole numbers is the same in any order, so in any split.
    const auto mass = [&](Candidate each) { return static_cast<uint64_t>(weight(each) * 0x1p32F); };
    uint64_t total = 0;
    for (const Candidate each : candidates) total += mass(each);
    // Tokens this unlikely cannot add up to the excluded part, so they need no sorting.
    keep_weights_from(0.5 * (1 - sampling.top_p) / static_cast<double>(candidates.size()));
    std::ranges::sort(candidates, is_better);
    const double wanted = static_cast<double>(total) * sampling.top_p;
    size_t count = 1;
    for (uint64_t sum = mass(top); count < candidates.size() && static_cast<double>(sum) < wanted; ++count) {
      sum += mass(candidates[count]);
    }
    candidates = candidates.first(count);
  }
  if (sampling.min_p > 0) keep_weights_from(sampling.min_p);

  Draw draw(row);
  for (const Candidate each : candidates) draw.offer(each.score, each.token);
  return draw.best().token;
}

Logprobs logprobs_of(std::span<const float> row, TokenId sampled, size_t top_count) {
  if (sampled == kNoToken) return {};
  std::vector<Candidate> best(std::clamp<size_t>(top_count, 1, row.size()));
  select_best(row, 0, best);
  double total = 0;
  for (const float logit : row) total += std::exp(logit - best[0].score);
  const auto logprob = [&](float logit) { return static_cast<float>(double{logit} - best[0].score - std::log(total)); };
  Logprobs logprobs{logprob(row[sampled])};
  for (const Candidate each : best) {
    if (top_count != 0 && each.token != kNoToken) logprobs.top.emplace_back(each.token, logprob(each.score));
  }
  return logprobs;
}

}  // namespace

Sampler::Sampler(Group& group, const Share& share, std::vector<size_t> offsets, const StepLimits& limits)
    : group_(group),
      team_(share.team),
      own_tokens_{offsets[share.member()], offsets[share.member() + 1]},
      member_(share.member()),
      vocabulary_(offsets.back()),
      row_offsets_(std::move(offsets)),
      proposal_offsets_(team_.size() + 1),
      row_(vocabulary_),
      occurrences_(own_tokens_.size()) {
  for (size_t& offset : row_offsets_) offset *= sizeof(float);
  proposals_.reserve(team_.size() * std::max(limits.sequences, limits.output_rows) * kMostProposals);
  candidates_.reserve(std::max(vocabulary_, team_.size() * kMostProposals));
}

const Conditions& Sampler::Row::conditions() const {
  static const Conditions kNoConditions;
  return sequence.conditions.empty() ? kNoConditions : sequence.conditions[index];
}

Sampler::Narrowing Sampler::narrowing_for(Row row) {
  const Sampling& sampling = row.sequence.sampling;
  if (row.sequence.wants_logprobs || !row.conditions().allowed.empty() || !sampling.logit_bias.empty() ||
      sampling.has_penalties()) {
    return {};
  }
  return {noise_key(row), proposes_the_best(sampling) ? 0 : sampling.temperature, proposal_count(row.sequence)};
}

void Sampler::run(const Step& step, std::span<float> logits, StepResult& result,
                  std::span<const std::span<const Candidate>> shortlists) {
  keep_whole_rows(step, logits);
  exchange_proposals(step, logits, shortlists);
  size_t first_proposal = 0, kept = 0;
  for_each_row(step, [&](Row row, size_t index) {
    const auto own = logits.subspan(index * own_tokens_.size(), own_tokens_.size());
    if (row.sequence.output == Output::logits) {
      result.logits.resize(result.logits.size() + vocabulary_);
      return gather_row(own, std::span(result.logits).last(vocabulary_));
    }
    result.samples.push_back(choose(row, own, first_proposal));
    first_proposal += proposal_count(row.sequence);
    if (!row.sequence.wants_logprobs) return;
    const auto whole = std::span(kept_rows_).subspan(kept++ * vocabulary_, vocabulary_);
    result.logprobs.push_back(logprobs_of(whole, result.samples.back(), row.sequence.top_logprobs));
  });
}

void Sampler::keep_whole_rows(const Step& step, std::span<const float> logits) {
  kept_rows_.clear();
  for_each_row(step, [&](Row row, size_t index) {
    if (row.sequence.output == Output::logits || !row.sequence.wants_logprobs) return;
    kept_rows_.resize(kept_rows_.size() + vocabulary_);
    gather_row(logits.subspan(index * own_tokens_.size(), own_tokens_.size()), std::span(kept_rows_).last(vocabulary_));
  });
}

void Sampler::apply_mask(Row row, std::span<float> own) const {
  const std::vector<uint32_t>& allowed = row.conditions().allowed;
  if (allowed.empty()) return;
  for (size_t token = own_tokens_.begin; token < own_tokens_.end; ++token) {
    if (!allows(allowed, token)) own[token - own_tokens_.begin] = -kInfinity;
  }
}

// One exchange serves the whole batch.
void Sampler::exchange_proposals(const Step& step, std::span<float> logits,
                                 std::span<const std::span<const Candidate>> shortlists) {
  size_t per_member = 0;
  for (const SequenceStep& sequence : step.sequences) per_member += sequence.sample_count() * proposal_count(sequence);
  proposals_.resize(team_.size() * per_member);
  size_t next = member_ * per_member;
  for_each_row(step, [&](Row row, size_t index) {
    const std::span proposals = std::span(proposals_).subspan(next, proposal_count(row.sequence));
    if (!proposals.empty() && !shortlists.empty() && !shortlists[index].empty()) {
      propose_from(row, shortlists[index], proposals);
    } else if (row.sequence.output != Output::logits) {
      const auto own = logits.subspan(index * own_tokens_.size(), own_tokens_.size());
      apply_mask(row, own);
      apply_bias_and_penalties(row, own);
      if (!proposals.empty()) propose(row, own, proposals);
    }
    next += proposals.size();
  });
  if (per_member == 0) return;
  for (size_t i = 0; i <= team_.size(); ++i) proposal_offsets_[i] = i * per_member * sizeof(Candidate);
  group_.all_gather(team_, std::as_writable_bytes(std::span(proposals_)), proposal_offsets_);
}

void Sampler::apply_bias_and_penalties(Row row, std::span<float> own) {
  const Sampling& sampling = row.sequence.sampling;
  const auto& [history, generated_from, allowed] = row.conditions();
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (own_tokens_.contains(token)) own[token - own_tokens_.begin] += bias;
  }
  // An occurrence counts one in the prompt's half and two for each time generated.
  for (size_t i = 0; i < history.size(); ++i) {
    if (!own_tokens_.contains(history[i])) continue;
    uint32_t& occurrences = occurrences_[history[i] - own_tokens_.begin];
    occurrences = i < generated_from ? occurrences | 1 : occurrences + 2;
  }
  for (const TokenId token : history) {
    if (!own_tokens_.contains(token)) continue;
    const uint32_t occurrences = std::exchange(occurrences_[token - own_tokens_.begin], 0);
    if (occurrences == 0) continue;
    float& logit = own[token - own_tokens_.begin];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (const uint32_t generated = occurrences / 2; generated != 0) {
      logit -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(generated);
    }
  }
}

void Sampler::propose(Row row, std::span<const float> own, std::span<Candidate> proposals) {
  if (proposes_the_best(row.sequence.sampling)) {
    return select_best(own, own_tokens_.begin, proposals);
  }
  Draw draw(row);
  for (size_t i = 0; i < own.size(); ++i) draw.offer(own[i], static_cast<TokenId>(own_tokens_.begin + i));
  proposals[0] = draw.best();
}

void Sampler::gather_row(std::span<const float> own, std::span<float> row) {
  std::ranges::copy(own, row.begin() + static_cast<ptrdiff_t>(own_tokens_.begin));
  group_.all_gather(team_, std::as_writable_bytes(row), row_offsets_);
}

TokenId Sampler::choose(Row row, std::span<const float> own, size_t first_proposal) {
  candidates_.clear();
  if (const size_t count = proposal_count(row.sequence); count != 0) {
    for (size_t member = 0; member < team_.size(); ++member) {
      const Candidate* first = &proposals_[member * (proposals_.size() / team_.size()) + first_proposal];
      candidates_.insert(candidates_.end(), first, first + count);
    }
  } else {
    gather_row(own, row_);
    for (size_t i = 0; i < vocabulary_; ++i) {
      const float logit = row_[i];
      candidates_.push_back(is_faulty(logit)      ? kFault
                            : logit == -kInfinity ? kNone
                                                  : Candidate{logit, static_cast<TokenId>(i)});
    }
  }
  if (has_filters(row.sequence.sampling)) return filter_and_draw(row, candidates_);
  return std::ranges::min_element(candidates_, is_better)->token;
}

}  // namespace yoke

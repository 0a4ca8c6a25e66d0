#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace yoke {

Scheduler::Scheduler(const StepLimits& limits, size_t window, bool has_recurrent_state)
    : limits_(limits),
      has_recurrent_state_(has_recurrent_state),
      pages_(limits, window),
      sequences_(limits.sequences) {}

void Scheduler::begin(std::span<const Request> requests) {
  if (requests.size() > sequences_.size())
    fail("a batch of {} is past the limit of {}", requests.size(), sequences_.size());
  cancel();  // An exception may have left sequences of a larger batch waiting for samples.
  batch_size_ = requests.size();
  sampling_.clear();
  start_ = Clock::now();
  for (SequenceId id = 0; id < requests.size(); ++id) {
    const Request& request = requests[id];
    Sequence& sequence = sequences_[id];
    const auto same =
        static_cast<size_t>(std::ranges::mismatch(request.prompt, sequence.tokens).in1 - request.prompt.begin());
    // The last token of the prompt always runs, since its output is needed.
    size_t cached = std::min({same, sequence.position, request.prompt.size() - 1});
    const bool can_resume = pages_.can_resume_at(id, cached) && (!has_recurrent_state_ || cached == sequence.position);
    if (!request.reuse_cache || !can_resume) cached = 0;
    sequence = {request, {.cached_tokens = cached}, request.prompt, cached, 0, true};
  }
}

void Scheduler::add_tokens(Step& step, SequenceId id, std::vector<TokenId> tokens, Output output) {
  Sequence& sequence = sequences_[id];
  if (sequence.position == 0) pages_.release(id, step);
  pages_.extend(id, sequence.position, tokens.size(), step);
  SequenceStep& entry = step.sequences.emplace_back(
      SequenceStep{id, static_cast<uint32_t>(sequence.position), std::move(tokens), output});
  sequence.position += entry.tokens.size();
  if (output != Output::sample) return;

  const Request& request = sequence.request;
  entry.sampling = request.sampling;
  if (request.sampling.has_penalties()) {
    const size_t seen = request.penalty_context == 0 ? sequence.position : request.penalty_context;
    const size_t first = sequence.position - std::min(seen, sequence.position);
    entry.history.assign(sequence.tokens.begin() + static_cast<ptrdiff_t>(first), sequence.tokens.end());
    if (sequence.awaited != 0) entry.history.push_back(kPreviousSample);
    entry.generated_from = request.prompt.size() - std::min(first, request.prompt.size());
  }
  ++sequence.awaited;
}

bool Scheduler::can_decode(const Sequence& sequence) const {
  return sequence.active && sequence.awaited <= 1 && sequence.position < limits_.context &&
         sequence.completion.samples + sequence.awaited < sequence.request.max_tokens;
}

std::optional<Step> Scheduler::next_step() {
  Step step;
  size_t room = limits_.tokens;
  for (SequenceId id = 0; id < batch_size_ && room != 0; ++id) {
    const Sequence& sequence = sequences_[id];
    const std::vector<TokenId>& prompt = sequence.request.prompt;
    if (!sequence.active || sequence.position >= prompt.size()) continue;
    const size_t count = std::min(room, prompt.size() - sequence.position);
    const TokenId* first = &prompt[sequence.position];
    add_tokens(step, id, {first, first + count},
               sequence.position + count == prompt.size() ? Output::sample : Output::none);
    room -= count;
  }
  // A sequence that is ahead of the others waits for them, so that the batch stays in one Step.
  const bool decodes = step.sequences.empty() && std::ranges::none_of(sequences_, [](const Sequence& sequence) {
                         return sequence.active && sequence.awaited > 1;
                       });
  for (SequenceId id = 0; id < batch_size_ && decodes; ++id) {
    const Sequence& sequence = sequences_[id];
    if (can_decode(sequence)) {
      add_tokens(step, id, {sequence.awaited != 0 ? kPreviousSample : sequence.tokens.back()}, Output::sample);
    }
  }
  if (step.sequences.empty()) return std::nullopt;

  std::vector<SequenceId>& sampling = sampling_.emplace_back();
  for (const SequenceStep& entry : step.sequences) {
    if (entry.output == Output::sample) sampling.push_back(entry.sequence);
  }
  return step;
}

void Scheduler::accept(const StepResult& result, const OnToken& on_token) {
  const std::vector<SequenceId> sampling = std::move(sampling_.front());
  sampling_.pop_front();
  if (result.samples.size() != sampling.size()) {
    fail("a step gave {} samples; expected {}", result.samples.size(), sampling.size());
  }
  for (size_t i = 0; i < sampling.size(); ++i) accept_sample(sampling[i], result.samples[i], on_token);
}

void Scheduler::accept_sample(SequenceId id, TokenId token, const OnToken& on_token) {
  Sequence& sequence = sequences_[id];
  --sequence.awaited;
  sequence.tokens.push_back(token);
  if (!sequence.active) return;
  if (token == kNoToken) {
    fail(
        "no token can follow position {}: the logits are not finite, so the weights are probably damaged, or the bias "
        "forbids every token",
        sequence.tokens.size() - 1);
  }

  Completion& completion = sequence.completion;
  completion.last_sample_s = seconds_since(start_);
  if (completion.samples++ == 0) completion.first_sample_s = completion.last_sample_s;
  const auto finish = [&](FinishReason reason) { sequence.active = false, completion.finish_reason = reason; };
  if (std::ranges::count(sequence.request.stop_tokens, token) != 0) return finish(FinishReason::stop);
  completion.tokens.push_back(token);
  if (on_token && !on_token(id, token)) return finish(FinishReason::cancelled);
  if (completion.samples == sequence.request.max_tokens || sequence.tokens.size() > limits_.context) {
    finish(FinishReason::length);
  }
}

void Scheduler::cancel() {
  for (Sequence& sequence : sequences_) {
    if (std::exchange(sequence.active, false)) sequence.completion.finish_reason = FinishReason::cancelled;
  }
}

std::vector<Completion> Scheduler::completions() const {
  std::vector<Completion> all(batch_size_);
  for (size_t id = 0; id < batch_size_; ++id) all[id] = sequences_[id].completion;
  return all;
}

Step Scheduler::scoring_step(std::span<const TokenId> tokens, size_t position) {
  sequences_[0] = {.position = position};
  const auto chunk = tokens.subspan(position, std::min(limits_.output_rows, tokens.size() - position));
  Step step;
  add_tokens(step, 0, {chunk.begin(), chunk.end()}, Output::logits);
  return step;
}

}  // namespace yoke

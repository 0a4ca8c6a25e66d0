// Steps and their results. Who runs at all is decided in admission.cpp, and what follows a fault in replay.cpp.
#include "engine/scheduler.h"

#include <algorithm>

namespace yoke {

Scheduler::Scheduler(const StepLimits& limits, const CacheTraits& traits, size_t vocabulary, size_t stages)
    : policy_{limits, stages, traits.has_recurrent_state},
      vocabulary_(vocabulary),
      full_context_(limits.context),
      cache_(limits, traits) {
  for (SequenceId slot = 0; slot < limits.sequences; ++slot) free_slots_.insert(slot);
}

void Scheduler::flush_disk() {
  if (disk_) disk_->flush();
}

RequestId Scheduler::add(Request request, Output output) {
  const RequestId id = ++last_id_;
  sequences_.emplace(id, Sequence{id, std::move(request), output});
  queue_.insert(id);
  require_context(sequences_.at(id));
  return id;
}

void Scheduler::cancel(RequestId id) {
  if (const auto found = sequences_.find(id); found != sequences_.end()) finish(found->second, FinishReason::cancelled);
}

void Scheduler::cancel_all() {
  while (!sequences_.empty()) cancel(sequences_.begin()->first);
}

// Enough to keep every stage busy, and one waiting. A stream that needs its results could be in no such waiting
// Step, and would go at half the speed of the others.
bool Scheduler::has_room_for_a_step() const {
  const bool needs_results =
      std::ranges::any_of(running_, [](const Sequence* each) { return each->needs_results() && each->is_decoding(); });
  return flights_.size() < policy_.stages + (needs_results ? 0 : 1);
}

std::optional<Step> Scheduler::next_step() {
  while (has_room_for_a_step()) {
    // Commands precede a Step's tokens, so all that saves or exports a sequence comes before any sequence moves on.
    for (Sequence* sequence : running_) save_at_passed_points(*sequence);
    preempt_while_short();
    admit();
    const size_t were_running = running_.size();
    const bool has_imports = continue_restoring();
    Flight flight{.step = counters_.steps + 1, .has_exports = disk_ && disk_->export_some(cache_, !sequences_.empty())};

    Step step;
    std::vector<Turn> turns = choose_batch(running_, policy_, flight.step);
    const size_t pages = cache_.pool(Store::full_pages).capacity();
    speculator_.add_guesses(turns, {policy_.limits, vocabulary_, cache_, pages - std::min(pages, pages_promised())});
    for (const Turn& turn : turns) add_turn(turn, step, flight);
    if (step.sequences.empty() && !has_imports && !flight.has_exports) {
      if (running_.size() == were_running) break;
      continue;  // A failure has made room for another request.
    }
    cache_.write_commands(step);
    flights_.push_back(std::move(flight));
    ++counters_.steps;
    return step;
  }
  return std::nullopt;
}

void Scheduler::add_turn(const Turn& turn, Step& step, Flight& flight) {
  Sequence& sequence = *turn.sequence;
  if (!sequence.is_decoding()) counters_.prefilled_tokens += turn.tokens, flight.has_prompts = true;
  try {
    step.sequences.push_back(sequence.advance(turn.tokens, turn.guesses, vocabulary_, flight.step));
  } catch (const std::exception& error) {
    return fail_request(sequence, error.what());
  }
  SequenceStep& entry = step.sequences.back();
  entry.wanted_drafts = turn.wanted_drafts;
  sequence.run.awaits_drafts = turn.wanted_drafts != 0;
  cache_.extend(entry.sequence, entry.position, entry.tokens.size() + entry.wanted_drafts);
  flight.rows += entry.tokens.size();
  flight.parts.push_back(
      {sequence.id, sequence.run.position, entry.sample_count(), entry.wanted_drafts, entry.wants_logprobs});
}

void Scheduler::accept(StepResult result) {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  size_t all_samples = 0, all_logprobs = 0, all_drafts = 0, most_drafts = 0;
  for (const Flight::Part& part : flight.parts) {
    all_samples += part.samples, all_logprobs += part.has_logprobs ? part.samples : 0, all_drafts += part.drafts;
    most_drafts = std::max(most_drafts, part.drafts);
  }
  const auto require = [](std::string_view what, size_t found, size_t expected) {
    if (found != expected) fail("a step gave {} {}; expected {}", found, what, expected);
  };
  require("samples", result.samples.size(), all_samples);
  require("log-probabilities", result.logprobs.size(), all_logprobs);
  require("drafts", result.drafts.size(), all_drafts);
  if (disk_ && flight.has_exports) disk_->accept(std::move(result.blocks));
  const auto is_repeatable = [](const Sequence* each) { return each->request.is_repeatable; };
  if (!flight.has_prompts && flight.rows != 0 && std::ranges::none_of(running_, is_repeatable)) {
    speculator_.costs().record(flight.rows, result.model_s, most_drafts, result.drafter_s);
  }

  std::span<const TokenId> samples = result.samples, drafts = result.drafts;
  std::span<Logprobs> logprobs = result.logprobs;
  const auto take = [](auto& rest, size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  for (const Flight::Part& part : flight.parts) {
    const auto own_samples = take(samples, part.samples), own_drafts = take(drafts, part.drafts);
    const auto own_logprobs = take(logprobs, part.has_logprobs ? part.samples : 0);
    Sequence* sequence = find_running(part.id);
    if (sequence == nullptr || flight.step < sequence->run.first_step) continue;
    const bool is_repeated = part.end <= sequence->furthest;
    note_progress(*sequence, part.end);
    if (part.samples != 0) {
      accept_samples(*sequence, own_samples, own_logprobs, own_drafts);
    } else if (!is_repeated) {
      accept_chunk(*sequence, part.end);
    }
  }
}

// No guess is a stop token or passes a limit, so only the last of the samples that count can end the reply.
void Scheduler::accept_samples(Sequence& sequence, std::span<const TokenId> samples, std::span<Logprobs> logprobs,
                               std::span<const TokenId> drafts) {
  Sequence::Run& run = sequence.run;
  if (--run.awaited == 0) run.awaits_drafts = false;
  const size_t right = count_right(run.guesses, samples);
  for (GuessCounts* counts : {&sequence.guess_counts, &counters_.guesses}) {
    counts->checked += run.guesses.size(), counts->right += right;
  }
  sequence.settle_guesses(right);
  cache_.keep_guesses(run.slot, right);
  for (size_t i = 0; i <= right; ++i) {
    event::Token token{samples[i]};
    if (!logprobs.empty()) token.logprobs = std::move(logprobs[i]);
    if (!accept_sample(sequence, std::move(token), i < right)) return;
  }
  if (!drafts.empty()) sequence.drafts.receive(sequence.tokens, drafts);
  run.is_promising = speculator_.is_promising(sequence, running_.size());
}

void Scheduler::accept_chunk(Sequence& sequence, size_t end) {
  if (end == sequence.tokens.size()) return finish(sequence, FinishReason::length);
  if (sequence.samples() == 0)
    events_.emplace_back(sequence.id, event::Progress{sequence.cached_tokens.value_or(0), end});
}

// Returns whether the request goes on.
bool Scheduler::accept_sample(Sequence& sequence, event::Token token, bool was_guessed) {
  const Request& request = sequence.request;
  const RequestId request_id = sequence.id;
  const TokenId id = token.id;
  if (id < 0) {
    fail_request(sequence, fmt::format("no token can follow position {}: the logits are not finite, so the weights "
                                       "are probably damaged, or the {} forbids every token",
                                       sequence.tokens.size() - 1, request.constraint ? "constraint" : "bias"));
    return false;
  }
  sequence.tokens.push_back(id);
  ++counters_.generated_tokens;
  if (std::ranges::count(request.stop_tokens, id) != 0) {
    finish(sequence, FinishReason::stop);
    return false;
  }
  try {
    if (request.constraint && !was_guessed) request.constraint->accept(id);
  } catch (const std::exception& error) {
    fail_request(sequence, error.what());
    return false;
  }
  events_.emplace_back(sequence.id, std::move(token));
  if (sequence.samples() == request.max_tokens || sequence.tokens.size() > full_context_) {
    finish(sequence, FinishReason::length);
  } else {
    require_context(sequence);
  }
  return sequences_.contains(request_id);
}

void Scheduler::finish(Sequence& sequence, FinishReason reason) {
  ++(reason == FinishReason::cancelled ? counters_.cancelled_requests : counters_.finished_requests);
  end(sequence, event::Finished{reason, sequence.cached_tokens.value_or(0), sequence.samples(), sequence.guess_counts});
}

void Scheduler::fail_request(Sequence& sequence, std::string message, bool is_outage) {
  ++counters_.failed_requests;
  end(sequence, event::Failed{std::move(message), is_outage});
}

void Scheduler::end(Sequence& sequence, Event event) {
  const RequestId id = sequence.id;
  if (queue_.erase(id) == 0) stop_running(sequence);
  is_short_of_pages_ = false;
  suspects_.erase(id);
  sequences_.erase(id);
  events_.emplace_back(id, std::move(event));
}

Counters Scheduler::counters() const {
  Counters all = counters_;
  all.running_requests = running_.size();
  all.queued_requests = queue_.size();
  all.pages = cache_.pool(Store::full_pages).capacity();
  all.used_pages = cache_.pool(Store::full_pages).used();
  all.cached_prefixes = cache_.prefixes().size();
  all.evictions += cache_.evictions();
  if (disk_) all.disk_bytes = disk_->bytes(), all.disk_bytes_written += disk_->bytes_written();
  return all;
}

}  // namespace yoke

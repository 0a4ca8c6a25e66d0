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

// Enough to keep every stage busy, and one waiting. A constrained stream could be in no such waiting Step, and would
// go at half the speed of the others.
bool Scheduler::has_room_for_a_step() const {
  const bool is_constrained = std::ranges::any_of(
      running_, [](const Sequence* each) { return each->request.constraint && each->is_decoding(); });
  return flights_.size() < policy_.stages + (is_constrained ? 0 : 1);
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
    for (const Turn& turn : choose_batch(running_, policy_, flight.step)) add_turn(turn, step, flight);
    if (step.sequences.empty() && !has_imports && !flight.has_exports) {
      if (running_.size() == were_running) break;
      continue;  // A failure has made room for another request.
    }
    step.cache_commands = std::exchange(cache_.commands(), {});
    flights_.push_back(std::move(flight));
    ++counters_.steps;
    return step;
  }
  return std::nullopt;
}

void Scheduler::add_turn(const Turn& turn, Step& step, Flight& flight) {
  Sequence& sequence = *turn.sequence;
  if (!sequence.is_decoding()) counters_.prefilled_tokens += turn.tokens;
  try {
    step.sequences.push_back(sequence.advance(turn.tokens, vocabulary_, flight.step));
  } catch (const std::exception& error) {
    return fail_request(sequence, error.what());
  }
  const SequenceStep& entry = step.sequences.back();
  cache_.extend(entry.sequence, entry.position, turn.tokens);
  flight.parts.push_back({sequence.id, entry.output, sequence.run.position, entry.wants_logprobs});
}

void Scheduler::accept(StepResult result) {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  const auto require = [](std::string_view what, size_t found, size_t expected) {
    if (found != expected) fail("a step gave {} {}; expected {}", found, what, expected);
  };
  require("samples", result.samples.size(), std::ranges::count(flight.parts, Output::sample, &Flight::Part::output));
  require("log-probabilities", result.logprobs.size(),
          std::ranges::count(flight.parts, true, &Flight::Part::has_logprobs));
  if (disk_ && flight.has_exports) disk_->accept(std::move(result.blocks));

  size_t samples = 0, logprobs = 0;
  for (const Flight::Part& part : flight.parts) {
    event::Token token;
    if (part.output == Output::sample) token.id = result.samples[samples++];
    if (part.has_logprobs) token.logprobs = std::move(result.logprobs[logprobs++]);
    Sequence* sequence = find_running(part.id);
    if (sequence == nullptr || flight.step < sequence->run.first_step) continue;
    const bool is_repeated = part.end <= sequence->furthest;
    note_progress(*sequence, part.end);
    if (part.output == Output::sample) {
      accept_sample(*sequence, std::move(token));
    } else if (!is_repeated) {
      accept_chunk(*sequence, part.end);
    }
  }
}

void Scheduler::accept_chunk(Sequence& sequence, size_t end) {
  if (end == sequence.tokens.size()) return finish(sequence, FinishReason::length);
  if (sequence.samples() == 0)
    events_.emplace_back(sequence.id, event::Progress{sequence.cached_tokens.value_or(0), end});
}

void Scheduler::accept_sample(Sequence& sequence, event::Token token) {
  const Request& request = sequence.request;
  const TokenId id = token.id;
  --sequence.run.awaited;
  if (id < 0) {
    return fail_request(sequence,
                        fmt::format("no token can follow position {}: the logits are not finite, so the weights "
                                    "are probably damaged, or the {} forbids every token",
                                    sequence.tokens.size() - 1, request.constraint ? "constraint" : "bias"));
  }
  sequence.tokens.push_back(id);
  ++counters_.generated_tokens;
  if (std::ranges::count(request.stop_tokens, id) != 0) return finish(sequence, FinishReason::stop);
  try {
    if (request.constraint) request.constraint->accept(id);
  } catch (const std::exception& error) {
    return fail_request(sequence, error.what());
  }
  events_.emplace_back(sequence.id, std::move(token));
  if (sequence.samples() == request.max_tokens || sequence.tokens.size() > full_context_) {
    return finish(sequence, FinishReason::length);
  }
  require_context(sequence);
}

void Scheduler::finish(Sequence& sequence, FinishReason reason) {
  ++(reason == FinishReason::cancelled ? counters_.cancelled_requests : counters_.finished_requests);
  end(sequence, event::Finished{reason, sequence.cached_tokens.value_or(0), sequence.samples()});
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

// The Scheduler's part in a recovery. A request's tokens are all that is needed to go on with it: the noise of a draw
// depends on the position alone, the penalties on the tokens, and its constraint has seen each token once.
#include <algorithm>

#include "engine/scheduler.h"

namespace yoke {
namespace {

// The second strike makes a request a suspect, and suspects run one at a time. So the third is its own.
constexpr size_t kMostStrikes = 3;
// Of any kind. A link that fails at every attempt must not hold a request for ever.
constexpr size_t kMostSetbacks = 8;
// A replay gives one token without decoding, so it takes a few more to show that a request is harmless.
constexpr size_t kTokensToClear = 4;

}  // namespace

void Scheduler::interrupt(const std::optional<Fault>& cause) {
  if (cause) charge(*cause);
  flights_.clear();
  while (!running_.empty()) requeue(*running_.back());
  for (auto& [id, sequence] : sequences_) sequence.leader = 0;
  counters_ = counters();
  counters_.disk_bytes = 0;
  disk_.reset();
  cache_ = PrefixCache(policy_.limits, cache_.traits());
}

void Scheduler::charge(const Fault& fault) {
  std::set<RequestId> in_flight;
  for (const Flight& flight : flights_) {
    for (const Flight::Part& part : flight.parts) in_flight.insert(part.id);
  }
  for (const RequestId id : in_flight) {
    Sequence* sequence = find_running(id);
    if (sequence == nullptr) continue;
    sequence->cleared_at = std::max(sequence->cleared_at, sequence->run.position + kTokensToClear);
    sequence->strikes += fault.may_come_from_work() ? 1 : 0;
    if (sequence->is_suspect()) suspects_.insert(id);
    if (sequence->strikes == kMostStrikes) {
      fail_request(*sequence, fmt::format("this request was given up, as a rank failed at each of {} attempts; {}",
                                          kMostStrikes, fault.message));
    } else if (++sequence->setbacks == kMostSetbacks) {
      fail_request(*sequence,
                   fmt::format("this request got no further in {} attempts; {}", kMostSetbacks, fault.message), true);
    }
  }
}

void Scheduler::restart(const StepLimits& limits, const CacheTraits& traits, size_t stages) {
  policy_ = {limits, stages, traits.has_recurrent_state, policy_.prompts_first};
  full_context_ = std::max(full_context_, limits.context);
  cache_ = PrefixCache(limits, traits);
  free_slots_.clear();
  for (SequenceId slot = 0; slot < limits.sequences; ++slot) free_slots_.insert(slot);
  for (auto next = sequences_.begin(); next != sequences_.end();) require_context((next++)->second);
}

void Scheduler::require_context(Sequence& sequence) {
  if (sequence.tokens.size() <= policy_.limits.context) return;
  fail_request(
      sequence,
      fmt::format("the request has {} tokens, but the nodes that are left hold a context of {}; shorten it, or "
                  "try again when the others are back",
                  sequence.tokens.size(), policy_.limits.context),
      true);
}

void Scheduler::fail_all(const std::string& outage) {
  while (!sequences_.empty()) fail_request(sequences_.begin()->second, outage, true);
}

// While there are suspects, only the first of them starts, beside those that have been cleared.
bool Scheduler::is_held_back(const Sequence& sequence) const {
  return !suspects_.empty() && sequence.id != *suspects_.begin();
}

void Scheduler::note_progress(Sequence& sequence, size_t end) {
  sequence.furthest = std::max(sequence.furthest, end);
  if (sequence.setbacks == 0 || end < sequence.cleared_at) return;
  sequence.setbacks = sequence.strikes = 0;
  suspects_.erase(sequence.id);
}

}  // namespace yoke

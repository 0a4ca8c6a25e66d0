#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "cluster/fault.h"
#include "engine/batching.h"
#include "engine/speculation/speculator.h"

namespace yoke {

// Turns requests into Steps, and their results into events. It touches no rank and no tensor.
//
// Requests start in the order of their arrival, once there are a slot and the pages for their prompt. When growing
// replies run out of pages, the youngest request goes back to the queue, and later recomputes what the cache has lost.
class Scheduler {
 public:
  using Events = std::vector<std::pair<RequestId, Event>>;

  Scheduler(const StepLimits& limits, const CacheTraits& traits, size_t vocabulary, size_t stages);

  void keep_on_disk(DiskCacheOptions options) { disk_.emplace(std::move(options), cache_.traits()); }
  // For when no Step is in flight. If the disk holds up more of them, waits a moment for it and returns true.
  bool await_disk() { return disk_ && disk_->await_writer(); }
  void flush_disk();
  // Within the guesses that the limits allow.
  void speculate(GuessSources sources) { speculator_ = Speculator(sources); }
  void put_prompts_first(bool prompts_first) { policy_.prompts_first = prompts_first; }

  // The request has been checked. With Output::logits it must be the only one: the results then
  // hold the logits of its whole prompt.
  RequestId add(Request request, Output output = Output::sample);
  void cancel(RequestId id);  // Does nothing to one that has ended.
  void cancel_all();

  // Nothing if all is done, or if enough Steps are in flight, or if the next depends on a result.
  std::optional<Step> next_step();
  // The result of the oldest Step in flight.
  void accept(StepResult result);
  Events take_events() { return std::exchange(events_, {}); }

  // For when the ranks have lost the Steps in flight and their cache, because of `cause` if there is one. Requests go
  // back to the queue, and will go on where they were. One that seems to cause the faults is run apart, and then fails.
  void interrupt(const std::optional<Fault>& cause);
  // After that, for the new ranks. The cache folder must be given again.
  void restart(const StepLimits& limits, const CacheTraits& traits, size_t stages);
  void fail_all(const std::string& outage);

  Counters counters() const;
  const PrefixCache& cache() const { return cache_; }

 private:
  struct Flight {
    struct Part {
      RequestId id;
      size_t end;
      size_t samples, drafts;
      bool has_logprobs;
    };
    uint64_t step;
    std::vector<Part> parts;
    bool has_exports = false;
    size_t rows = 0;
    bool has_prompts = false;
  };

  // In admission.cpp.
  void admit();
  bool waits_for_leader(const Sequence& sequence) const;
  bool follow_a_leader(Sequence& sequence, PrefixCache::Match& match);
  size_t pages_promised() const;
  void start(Sequence& sequence, const PrefixCache::Match& match);
  void begin_prefill(Sequence& sequence, size_t position, size_t common);
  bool continue_restoring();
  void save_at_passed_points(Sequence& sequence);
  void preempt_while_short();
  void requeue(Sequence& sequence);
  void stop_running(Sequence& sequence);
  Sequence* find_running(RequestId id) const;

  // In replay.cpp.
  void charge(const Fault& fault);
  void require_context(Sequence& sequence);
  bool is_held_back(const Sequence& sequence) const;
  void note_progress(Sequence& sequence, size_t end);

  bool has_room_for_a_step() const;
  void add_turn(const Turn& turn, Step& step, Flight& flight);
  void accept_samples(Sequence& sequence, std::span<const TokenId> samples, std::span<Logprobs> logprobs,
                      std::span<const TokenId> drafts);
  void accept_chunk(Sequence& sequence, size_t end);
  bool accept_sample(Sequence& sequence, event::Token token, bool was_guessed);
  void finish(Sequence& sequence, FinishReason reason);
  void fail_request(Sequence& sequence, std::string message, bool is_outage = false);
  void end(Sequence& sequence, Event event);

  BatchPolicy policy_;
  size_t vocabulary_;
  size_t full_context_;  // The most that it has had. A reply that only a smaller one stops has failed.
  PrefixCache cache_;
  Speculator speculator_;
  std::optional<DiskCache> disk_;

  std::map<RequestId, Sequence> sequences_;
  std::set<RequestId> queue_;
  std::vector<Sequence*> running_;  // In the order of arrival.
  std::set<SequenceId> free_slots_;
  std::set<RequestId> suspects_;
  bool is_short_of_pages_ = false;  // For the head of the queue, until some request leaves.

  std::deque<Flight> flights_;
  RequestId last_id_ = 0;
  Events events_;
  Counters counters_;
};

}  // namespace yoke

// The Scheduler's dealings with the cache: which requests run, where they start, and what is kept of them.
#include <algorithm>

#include "engine/scheduler.h"

namespace yoke {
namespace {

// How often a model that cannot go back is saved between branch points. This bounds what a change in the middle of a
// prompt costs, or one near the end of a long reply.
constexpr size_t kPromptCheckpointTokens = 2048, kReplyCheckpointTokens = 256;

size_t next_checkpoint(const Sequence& sequence) {
  const size_t position = sequence.run.position, prompt = sequence.request.prompt.size();
  if (position + kPromptCheckpointTokens < prompt) return position + kPromptCheckpointTokens;
  return std::max(position, prompt) + kReplyCheckpointTokens;
}

// A request that starts has room to decode once, so that it is sure to get further than last time.
size_t length_with_a_sample(const Sequence& sequence, const StepLimits& limits) {
  return std::min(sequence.tokens.size() + 1, limits.context);
}

}  // namespace

Sequence* Scheduler::find_running(RequestId id) const {
  const auto found = std::ranges::find(running_, id, &Sequence::id);
  return found == running_.end() ? nullptr : *found;
}

// Those that are pinned, and those that the running requests need for their prompts and next tokens.
size_t Scheduler::pages_promised() const {
  size_t pages = cache_.pool(Store::full_pages).pinned();
  for (const Sequence* sequence : running_) {
    const size_t length = !sequence->is_decoding()
                              ? length_with_a_sample(*sequence, policy_.limits)
                              : sequence->run.position + (sequence->can_decode(policy_.limits.context) ? 1 : 0);
    pages += cache_.pages_to_reach(sequence->run.slot, length);
  }
  return pages;
}

void Scheduler::admit() {
  for (auto next = queue_.begin(); next != queue_.end() && !free_slots_.empty() && !is_short_of_pages_;) {
    Sequence& sequence = sequences_.at(*next++);
    if (is_held_back(sequence) || waits_for_leader(sequence)) continue;
    PrefixCache::Match match;
    std::optional<DiskCache::Restore> restore;
    if (sequence.request.reuse_cache) {
      match = cache_.find(sequence.reusable());
      if (follow_a_leader(sequence, match)) continue;
      if (disk_) restore = disk_->find(sequence.reusable(), match.usable + kPageTokens);
    }
    // A spare page for each request that is running keeps a newcomer from being pre-empted at once.
    const size_t spare = policy_.prompts_first ? 0 : running_.size();
    // What comes from the disk may share no page with those that run.
    const size_t own =
        cache_.pages_to_start(restore ? PrefixCache::Match() : match, length_with_a_sample(sequence, policy_.limits));
    is_short_of_pages_ =
        !running_.empty() && pages_promised() + own + spare > cache_.pool(Store::full_pages).capacity();
    if (is_short_of_pages_) break;
    sequence.run.restore = std::move(restore);
    start(sequence, match);
  }
}

bool Scheduler::waits_for_leader(const Sequence& sequence) const {
  const Sequence* leader = find_running(sequence.leader);
  return leader != nullptr && leader->run.position < sequence.leader_position;
}

// Has a running request save what the two have in common, and returns whether that is yet to be computed. If it is
// not, `match` is brought up to date.
bool Scheduler::follow_a_leader(Sequence& sequence, PrefixCache::Match& match) {
  const CacheTraits& traits = cache_.traits();
  if (traits.has_recurrent_state && policy_.limits.snapshots == 0) return false;
  Sequence* leader = nullptr;
  size_t shared = match.usable + kPageTokens - 1;  // Less is not worth a wait.
  for (Sequence* other : running_) {
    const size_t common = other->request.reuse_cache ? common_length(other->tokens, sequence.reusable()) : 0;
    const bool is_ahead = other->run.position < common && !other->is_decoding();
    const size_t usable = is_ahead ? common : traits.can_go_back() ? std::min(common, other->run.position) : 0;
    if (usable > shared) leader = other, shared = usable;
  }
  if (leader == nullptr) return false;
  if (leader->run.position >= shared) {
    cache_.save(leader->run.slot, std::span(leader->tokens).first(shared), false);
    match = cache_.find(sequence.reusable());
    return false;
  }
  sequence.leader = leader->id;
  sequence.leader_position = leader->branch_near(shared);
  return true;
}

void Scheduler::start(Sequence& sequence, const PrefixCache::Match& match) {
  queue_.erase(sequence.id);
  running_.insert(std::ranges::upper_bound(running_, sequence.id, {}, &Sequence::id), &sequence);
  Sequence::Run& run = sequence.run;
  run.slot = free_slots_.extract(free_slots_.begin()).value();
  run.first_step = counters_.steps + 1;
  if (!run.restore) {
    cache_.start(run.slot, match);
    return begin_prefill(sequence, match.usable, match.common);
  }
  const auto in_memory = static_cast<ptrdiff_t>(cache_.start_import(run.slot, match, run.restore->position));
  run.restore->blocks.erase(run.restore->blocks.begin(), run.restore->blocks.begin() + in_memory);
}

void Scheduler::begin_prefill(Sequence& sequence, size_t position, size_t common) {
  const CacheTraits& traits = cache_.traits();
  sequence.run.position = position;
  const bool has_slots = !traits.has_recurrent_state || policy_.limits.snapshots != 0;
  if (sequence.request.reuse_cache && !traits.can_go_back() && has_slots) {
    sequence.plan_branch_points(common);
    sequence.run.checkpoint = next_checkpoint(sequence);
  }
  if (sequence.cached_tokens) return;
  sequence.cached_tokens = position;
  counters_.prompt_tokens += sequence.request.prompt.size();
  counters_.cached_tokens += position;
  events_.emplace_back(sequence.id, event::Progress{position, position});
}

// Reads from the disk for one request, and returns whether the Step has anything to import.
bool Scheduler::continue_restoring() {
  const auto found = std::ranges::find_if(running_, [](const Sequence* each) { return each->run.restore.has_value(); });
  if (found == running_.end()) return false;
  Sequence& sequence = **found;
  Sequence::Run& run = sequence.run;
  if (!disk_->read_some(*run.restore, run.slot, cache_)) {
    requeue(sequence);
  } else if (run.restore->blocks.empty()) {
    const size_t position = std::exchange(run.restore, {})->position;
    counters_.disk_tokens_read += position;
    cache_.save(run.slot, std::span(sequence.tokens).first(position), false);
    run.branch_points.erase(run.branch_points.begin(), run.branch_points.upper_bound(position));
    begin_prefill(sequence, position, position);
  }
  return true;
}

void Scheduler::save_at_passed_points(Sequence& sequence) {
  Sequence::Run& run = sequence.run;
  // The head has yet to learn the last token, or where the state will end.
  if (run.position > sequence.tokens.size() || !run.guesses.empty()) return;
  const auto ahead = run.branch_points.upper_bound(run.position);
  const bool is_branch = ahead != run.branch_points.begin(), is_checkpoint = run.position >= run.checkpoint;
  if (!is_branch && !is_checkpoint) return;
  run.branch_points.erase(run.branch_points.begin(), ahead);
  if (is_checkpoint) run.checkpoint = next_checkpoint(sequence);
  cache_.save(run.slot, std::span(sequence.tokens).first(run.position), is_branch);
}

void Scheduler::preempt_while_short() {
  while (running_.size() > 1 && pages_promised() > cache_.pool(Store::full_pages).capacity()) {
    ++counters_.preemptions;
    requeue(*running_.back());
  }
}

// Samples in flight are dropped. The noise depends on the position alone, so they will be drawn again.
void Scheduler::requeue(Sequence& sequence) {
  sequence.settle_guesses(0);
  stop_running(sequence);
  sequence.run = {};
  queue_.insert(sequence.id);
}

void Scheduler::stop_running(Sequence& sequence) {
  const Sequence::Run& run = sequence.run;
  const size_t known = std::min(run.position, sequence.tokens.size());
  if (sequence.request.reuse_cache && (known == run.position || !cache_.traits().has_recurrent_state)) {
    cache_.save(run.slot, std::span(sequence.tokens).first(known), true);
  }
  cache_.release(run.slot);
  free_slots_.insert(run.slot);
  std::erase(running_, &sequence);
  is_short_of_pages_ = false;
}

}  // namespace yoke

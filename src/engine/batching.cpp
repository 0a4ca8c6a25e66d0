#include "engine/batching.h"

#include <algorithm>

namespace yoke {
namespace {

// Beside streams that are decoding, a chunk is this part of the usual size, which bounds their pauses.
constexpr size_t kSharedChunkDivisor = 4;

// The shortest goes first, so that a small request need not wait for a large one. The oldest is sure of half the room.
void add_prompts(std::vector<Sequence*> prompts, size_t room, const BatchPolicy& policy, std::vector<Turn>& turns) {
  if (prompts.empty()) return;
  const Sequence* oldest = prompts.front();
  size_t reserved = std::min(oldest->unsent(), divide_up(room, 2));
  std::ranges::stable_sort(prompts, {}, &Sequence::unsent);
  for (Sequence* sequence : prompts) {
    if (sequence == oldest) reserved = 0;
    const Sequence::Run& run = sequence->run;
    size_t tokens = std::min(sequence->unsent(), room - reserved);
    if (policy.stops_at_branch_points && !run.branch_points.empty()) {
      tokens = std::min(tokens, *run.branch_points.begin() - run.position);
    }
    if (sequence->output == Output::logits) tokens = std::min(tokens, policy.limits.output_rows);
    if (tokens != 0) turns.push_back({sequence, tokens});
    room -= tokens;
  }
}

// A token passes every stage before the next can start. So the streams form a group for each stage, and the groups
// take turns. One that goes early would hold up all behind it, and does so only if there is nothing else to do.
void add_streams(std::vector<Sequence*> streams, bool has_prompts, const BatchPolicy& policy, uint64_t step,
                 std::vector<Turn>& turns) {
  const size_t group = divide_up(streams.size(), policy.stages);
  std::erase_if(streams, [&](const Sequence* each) { return !each->can_decode(policy.limits.context); });
  std::ranges::stable_sort(streams, {}, [](const Sequence* each) { return each->run.last_step; });
  for (Sequence* sequence : streams) {
    const uint64_t last = sequence->run.last_step;
    const bool is_due = last + policy.stages <= step || (!has_prompts && last == streams.front()->run.last_step);
    if (is_due && turns.size() < group) turns.push_back({sequence, 1});
  }
}

}  // namespace

std::vector<Turn> choose_batch(std::span<Sequence* const> running, const BatchPolicy& policy, uint64_t step) {
  std::vector<Sequence*> streams, prompts;
  for (Sequence* sequence : running) {
    if (sequence->is_decoding()) streams.push_back(sequence);
    if (sequence->is_prefilling()) prompts.push_back(sequence);
  }
  if (policy.prompts_first && !prompts.empty()) streams.clear();

  std::vector<Turn> turns;
  add_streams(streams, !prompts.empty(), policy, step, turns);
  size_t room = policy.limits.tokens - turns.size();
  if (!streams.empty()) room = std::min(room, std::max(policy.limits.tokens / kSharedChunkDivisor, kPageTokens));
  add_prompts(std::move(prompts), room, policy, turns);
  return turns;
}

}  // namespace yoke

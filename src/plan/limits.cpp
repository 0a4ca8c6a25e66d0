#include "plan/limits.h"

#include <algorithm>
#include <optional>

#include "base/byte_size.h"
#include "base/error.h"

namespace yoke {
namespace {

// In one Step. Past this many rows no device checks guesses for free.
constexpr size_t kMostGuessRows = 48;

size_t choose_step_tokens(size_t stages, const Workload& workload) {
  if (workload.step_tokens != 0) return workload.step_tokens;
  if (workload.all_logits) return kScoringStepTokens;
  // A pipeline overlaps only from its second chunk on.
  return stages > 1 ? divide_up(workload.preferred_step_tokens, 4) : workload.preferred_step_tokens;
}

// `pages` is the size of the common pool, or else of each sequence's part.
StepLimits limits_for(size_t pages, size_t context, size_t chunk, size_t window, const Workload& workload) {
  const size_t tokens = std::max(chunk, workload.sequences);
  // The window and the chunk may each begin in the middle of a page.
  const auto window_pages = [&](size_t new_tokens) {
    if (window == 0) return size_t{0};
    return std::min({pages, divide_up(context, kPageTokens), divide_up(window - 1 + new_tokens, kPageTokens) + 1});
  };
  const size_t full = workload.shares_pages ? pages : pages * workload.sequences;
  // Whoever holds a page of a window holds its full page too, so there are never more of them than of those.
  const size_t windows = window_pages(tokens) * workload.sequences + window_pages(1) * workload.snapshots;
  const size_t guess_rows = std::min(workload.sequences * workload.guesses, kMostGuessRows);
  return {.tokens = tokens,
          .output_rows = workload.all_logits ? tokens : workload.sequences + guess_rows,
          .sequences = workload.sequences,
          .context = std::min(context, pages * kPageTokens),
          .pages = {full, std::min(full, windows)},
          .snapshots = workload.snapshots,
          .guesses = workload.guesses};
}

uint64_t bytes_needed(const ProgramCost& rank, const StepLimits& limits) {
  return rank.weight_bytes() + limits.slots() * rank.state_bytes() + limits.pages[0] * rank.page_bytes(PagePool::full) +
         limits.pages[1] * rank.page_bytes(PagePool::window) + limits.sequences * limits.guesses * rank.guess_bytes();
}

struct Shortfall {
  size_t rank;
  uint64_t need;  // Of all who share the rank's budget.
};

std::optional<Shortfall> find_shortfall(std::span<const ProgramCost> ranks, std::span<const MemoryBudget> budgets,
                                        const StepLimits& limits, const auto& spares_a_tenth) {
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const MemoryBudget& budget = budgets[rank];
    uint64_t held = 0, weights = 0, activations = 0;
    for (size_t other = 0; other < ranks.size(); ++other) {
      if (other != rank && !budget.shares_pool_with(budgets[other])) continue;
      held += bytes_needed(ranks[other], limits), weights += ranks[other].weight_bytes();
      activations += budgets[other].activations;
    }
    const uint64_t beside_weights = budget.bytes - std::min(weights, budget.bytes);
    const uint64_t spare =
        budget.is_shared && spares_a_tenth(budget) ? std::min(budget.bytes / 10, beside_weights / 2) : 0;
    // The activations may use the spare part.
    if (held + std::max(activations, spare) > budget.bytes) return {{rank, held + activations}};
  }
  return std::nullopt;
}

[[noreturn]] void refuse(Shortfall shortfall, const MemoryBudget& budget) {
  const std::string who = !budget.host.empty() ? fmt::format("node {} ({}) needs", shortfall.rank, budget.host)
                          : budget.is_shared   ? "this machine's nodes need"
                                               : fmt::format("node {} needs", shortfall.rank);
  fail(
      "the model does not fit: {} {} for weights{} and a first page of cache, and the memory is {}; use {}fewer bits "
      "with --quantize, or {}",
      who, format_byte_size(shortfall.need), budget.activations != 0 ? ", a chunk's activations" : "",
      format_byte_size(budget.bytes), budget.activations != 0 ? "a smaller --prefill-step-size or " : "",
      budget.is_shared ? "give it more machines or other --shares" : "give it more nodes or --memory");
}

}  // namespace

StepLimits limits_for_context(size_t context, size_t chunk, size_t window, size_t sequences) {
  return limits_for(divide_up(context, kPageTokens), context, std::min(chunk, context * sequences), window,
                    {sequences});
}

StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      std::span<const MemoryBudget> budgets) {
  if (workload.max_context != 0) context = std::min(context, workload.max_context);
  const size_t chunk = std::min(choose_step_tokens(stages, workload), context * workload.sequences);
  const size_t window = widest_window(ranks);
  Workload fitted = workload;
  const auto limits = [&](size_t pages) { return limits_for(pages, context, chunk, window, fitted); };
  const auto spares_a_tenth = [&](const MemoryBudget& budget) { return workload.shares_pages || budget.is_on_device; };

  // Snapshots only save time, so they may take a third of the free memory, and the pages get the rest.
  for (; fitted.snapshots > 1; --fitted.snapshots) {
    StepLimits tripled = limits(1);
    tripled.snapshots *= 3;
    if (!find_shortfall(ranks, budgets, tripled, spares_a_tenth)) break;
  }
  if (const auto shortfall = find_shortfall(ranks, budgets, limits(1), [](const MemoryBudget&) { return false; })) {
    refuse(*shortfall, budgets[shortfall->rank]);
  }
  size_t fits = 1, too_many = divide_up(context, kPageTokens) * (workload.shares_pages ? workload.sequences : 1) + 1;
  while (too_many - fits > 1) {
    const size_t middle = (fits + too_many) / 2;
    (find_shortfall(ranks, budgets, limits(middle), spares_a_tenth) ? too_many : fits) = middle;
  }
  return limits(fits);
}

StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      const MemoryBudget& budget) {
  return fit_limits(ranks, context, stages, workload, std::vector(ranks.size(), budget));
}

}  // namespace yoke

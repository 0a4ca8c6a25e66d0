#include "plan/limits.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"

namespace yoke {
namespace {

size_t choose_step_tokens(size_t stages, const Workload& workload) {
  if (workload.step_tokens != 0) return workload.step_tokens;
  // A pipeline overlaps only from its second chunk on, and rows of logits are large.
  return stages > 1 || workload.all_logits ? 128 : 512;
}

uint64_t bytes_needed(const ProgramCost& rank, const StepLimits& limits) {
  return rank.weight_bytes() + limits.sequences * rank.state_bytes() +
         limits.pages[0] * rank.page_bytes(PagePool::full) + limits.pages[1] * rank.page_bytes(PagePool::window);
}

}  // namespace

StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      MemoryBudget budget) {
  const size_t chunk = std::min(choose_step_tokens(stages, workload), context * workload.sequences);
  const size_t window = widest_window(ranks);

  const auto limits_for = [&](size_t pages) {
    const size_t tokens = std::max(chunk, workload.sequences);
    // The window and the chunk may each begin in the middle of a page.
    const size_t window_pages = window == 0 ? 0 : std::min(pages, divide_up(window - 1 + tokens, kPageTokens) + 1);
    return StepLimits{tokens,
                      workload.all_logits ? tokens : workload.sequences,
                      workload.sequences,
                      std::min(context, pages * kPageTokens),
                      {pages * workload.sequences, window_pages * workload.sequences}};
  };
  // What goes over the budget first, if anything does.
  const auto shortfall = [&](const StepLimits& limits) -> std::string {
    uint64_t need = 0;
    for (size_t i = 0; i < ranks.size(); ++i) {
      need = (budget.is_shared ? need : 0) + bytes_needed(ranks[i], limits);
      if (need > budget.bytes && !budget.is_shared) return fmt::format("node {} needs {}", i, format_byte_size(need));
    }
    return need > budget.bytes ? fmt::format("this machine's nodes need {}", format_byte_size(need)) : "";
  };

  if (const std::string problem = shortfall(limits_for(1)); !problem.empty()) {
    fail(
        "the model does not fit: {} for weights and a first page of cache, and the memory is {}; use fewer bits with "
        "--quantize{}",
        problem, format_byte_size(budget.bytes),
        budget.is_shared ? ", or choose a smaller one" : ", or give it more nodes or --memory");
  }
  size_t fits = 1;
  for (size_t too_many = divide_up(context, kPageTokens) + 1; too_many - fits > 1;) {
    const size_t middle = (fits + too_many) / 2;
    (shortfall(limits_for(middle)).empty() ? fits : too_many) = middle;
  }
  return limits_for(fits);
}

}  // namespace yoke

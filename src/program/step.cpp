#include "program/step.h"

#include <algorithm>

#include "base/error.h"
#include "base/range.h"

namespace yoke {

void StepLimits::check(const Step& step) const {
  const auto require = [](std::string_view what, size_t found, size_t most) {
    if (found > most) fail("a step has {} {}, past the limit of {}", what, found, most);
  };
  for (const CacheCommand& command : step.cache_commands) {
    std::visit([&](const auto& each) { require("sequence", each.sequence, sequences - 1); }, command);
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      const auto pool = static_cast<size_t>(assign->pool);
      require("page pool", pool, kPagePools - 1);
      require("a page table of", assign->first + assign->pages.size(), divide_up(context, kPageTokens));
      for (const size_t page : assign->pages) require("a page count of", page + 1, pages[pool]);
    }
  }
  size_t token_count = 0, output_count = 0;
  for (const SequenceStep& each : step.sequences) {
    if (each.tokens.empty()) fail("a step has no tokens for sequence {}", each.sequence);
    require("sequence", each.sequence, sequences - 1);
    require("a context of", each.position + each.tokens.size(), context);
    token_count += each.tokens.size();
    output_count += each.output_rows();
  }
  require("a batch of", step.sequences.size(), sequences);
  require("a token count of", token_count, tokens);
  require("an output count of", output_count, output_rows);
}

}  // namespace yoke

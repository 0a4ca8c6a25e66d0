#include "text/reply/reply_rules.h"

#include <algorithm>

namespace yoke {

const Tool* ReplyRules::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found != tools.end() ? &*found : nullptr;
}

bool ReplyRules::needs_grammar() const {
  return answer_schema || tool_choice != ToolChoice::automatic || (!tools.empty() && !parallel_calls) ||
         std::ranges::any_of(tools, &Tool::strict);
}

}  // namespace yoke

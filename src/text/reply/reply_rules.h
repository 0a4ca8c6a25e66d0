#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/reply/reply_format.h"

namespace yoke {

struct Tool {
  std::string name;
  std::shared_ptr<const Json> parameters;  // A JSON schema. Never null.
  bool strict = false;                     // The arguments must follow the schema.
};

// What one request expects of its reply: all that the parser and the grammar need. ChatAdapter::prepare makes it.
struct ReplyRules {
  enum class Reasoning {
    possible,  // The reply may begin with reasoning.
    opened,    // The prompt ends inside the reasoning.
    closed,    // The prompt ends after the reasoning, or the format has none.
  };
  enum class ToolChoice { automatic, none, required };

  ReplyFormat format;
  Reasoning reasoning = Reasoning::closed;
  std::vector<Tool> tools;  // Those that may be called: just one, if the request names it.
  ToolChoice tool_choice = ToolChoice::automatic;
  bool parallel_calls = true;
  std::shared_ptr<const Json> answer_schema;  // Null for free text.

  const Tool* find_tool(std::string_view name) const;
  // Whether the request promises something that only constrained decoding can keep.
  bool needs_grammar() const;
};

}  // namespace yoke

#pragma once

#include "base/json_fwd.h"
#include "text/reply/reply_rules.h"

namespace yoke {

struct RequestField;

// Names stand unescaped in every format's markup.
void check_tool_name(const RequestField& field);

// The tools of a checked chat-completions body, each as {"type": "function", "function": {...}}.
Json read_tools(const Json& body);

// What the body's tool_choice, parallel_tool_calls and response_format ask for. Leaves the format and the state of
// the reasoning to the caller. These throw a UsageError that names the field.
ReplyRules read_rules(const Json& body, const Json& tools);

}  // namespace yoke

// The way from a chat request to a parsed reply:
//
//   PreparedChat chat = adapter.prepare(body);             // Then generate from tokenizer.encode(chat.prompt),
//   auto matcher = compiler.compile(chat.rules);           // under this matcher's masks, if there is one,
//   ReplyParser parser(chat.rules);
//   for (ReplyEvent& event : parser.push(detokenizer.push(token))) ...
#pragma once

#include <functional>
#include <memory>

#include "base/json_fwd.h"
#include "text/marked_text.h"
#include "text/reply/reply_rules.h"

namespace yoke {

struct PreparedChat {
  MarkedText prompt;
  ReplyRules rules;
};

// Fits what clients send to what one chat template accepts. Immutable, and safe to share between threads.
class ChatAdapter {
 public:
  // ChatTemplate::render, or a function that calls it. It is kept, and called from any thread.
  using Render = std::function<MarkedText(const Json&)>;

  // Learns the template's ways by rendering a few dozen short conversations. The model's metadata has no say.
  explicit ChatAdapter(Render render);

  const ReplyFormat& format() const;

  // Takes a chat-completions body, and throws a UsageError that names the field at fault. It reads:
  //   messages              system and developer messages anywhere; runs of one role; reasoning sent back as
  //                         reasoning_content, reasoning or thinking; call ids in any form; arguments that are not JSON
  //   tools                 [{"type": "function", "function": {"name", "description", "parameters", "strict"}}].
  //                         Other types are refused: flatten namespaces, and wrap custom tools, into functions.
  //                         Names are of letters, digits and _ - . : /
  //   tool_choice           "auto", "none", "required" or {"type": "function", "function": {"name"}}
  //   parallel_tool_calls
  //   response_format       {"type": "text" or "json_object"} or {"type": "json_schema", "json_schema": {"schema"}}
  //   reasoning_effort      none, minimal, low, medium, high, xhigh or max: the nearest that the template has
  //   enable_thinking       a boolean, for clients that have only a switch. False is the effort none
  //   chat_template_kwargs  passed on, and preferred to the two above
  //   add_generation_prompt
  // Adding messages to a conversation leaves the prompt of the earlier ones as it was, if the template itself does.
  PreparedChat prepare(const Json& body) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace yoke

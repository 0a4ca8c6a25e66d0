#pragma once

#include <string>

namespace yoke {

// How a model writes its reasoning and its tool calls. ChatAdapter reads it off the chat template.
struct ReplyFormat {
  enum class Calls {
    json,       // <tool_call>{"name": "F", "arguments": {...}}</tool_call>: Qwen 2.5 and 3, Hermes
    xml,        // <tool_call><function=F><parameter=K>V</parameter></function></tool_call>: later Qwen models
    named,      // [TOOL_CALLS]F[ARGS]{...}: Mistral
    json_list,  // [TOOL_CALLS][{"name": "F", "arguments": {...}}]: early Mistral models
    channels,   // A message to the recipient F that holds <atem:invoke>; reasoning goes to "self": Muse Spark
  };

  Calls calls = Calls::json;
  // False if the template cannot show tools. They are then described in the system message, in the json form.
  bool has_native_tools = false;
  bool needs_short_ids = false;  // Ids of calls are nine letters and digits.
  // What surrounds reasoning, such as <think> and </think>. Empty for channels, and for a model that does not reason.
  std::string reasoning_open, reasoning_close;

  bool reasons() const { return calls == Calls::channels || !reasoning_open.empty(); }
  // For logs, such as "xml tool calls, <think> reasoning".
  std::string describe() const;
};

// A new random id for a call, in a form that the template accepts. `prefix` is used unless ids must be short.
std::string new_call_id(const ReplyFormat& format, const std::string& prefix = "call_");

}  // namespace yoke

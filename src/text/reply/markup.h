// The spellings of the formats, which the parser reads and the grammars write.
#pragma once

#include <string>

namespace yoke::markup {

inline const std::string kCallOpen = "<tool_call>", kCallClose = "</tool_call>";

// Mistral's special tokens.
inline const std::string kCalls = "[TOOL_CALLS]", kArguments = "[ARGS]", kCallId = "[CALL_ID]";

// Muse Spark's special tokens, and what it writes from one message's body to the next one's recipient.
inline const std::string kStart = "<|start|>", kMessage = "<|message|>", kEndOfMessage = "<|eom|>",
                         kEndOfTurn = "<|eot|>", kNextMessage = kEndOfMessage + kStart + "assistant";

// A call written as tags, with each argument's value bare between a pair of them.
struct Tags {
  std::string block_open, block_close;
  std::string function_open, function_close;  // The opening tags lack the name, and then `name_end`.
  std::string parameter_open, parameter_close;
  std::string name_end;
  std::string padding;  // On each side of a value.
};

inline const Tags kXmlTags = {kCallOpen,     kCallClose,     "<function=", "</function>",
                              "<parameter=", "</parameter>", ">",          "\n"};
inline const Tags kAtemTags = {"<atem:function_calls>",
                               "</atem:function_calls>",
                               "<atem:invoke name=\"",
                               "</atem:invoke>",
                               "<atem:parameter name=\"",
                               "</atem:parameter>",
                               "\">",
                               ""};

}  // namespace yoke::markup

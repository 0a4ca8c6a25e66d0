#pragma once

#include <string>
#include <vector>

namespace yoke {

enum class CallState {
  whole,      // Its arguments are a JSON object that parse_json reads.
  malformed,  // The model finished the call, but its arguments are not such an object.
  cut,        // The reply was cut inside the call. Its arguments are never valid JSON.
};

// Calls never overlap: each is a call_begin, any number of call_arguments and a call_end, with nothing in between.
struct ReplyEvent {
  enum class Kind {
    reasoning,       // `text` is the next piece, never empty.
    content,         // The same.
    call_begin,      // `text` is the tool's name, which the model may have made up. See new_call_id for an id.
    call_arguments,  // `text` is the next piece of the arguments' JSON, never empty.
    call_end,        // With `state`.
  };

  Kind kind;
  std::string text;
  CallState state = CallState::whole;
};

// The sum of a reply's events.
struct ParsedReply {
  struct Call {
    std::string name, arguments;
    CallState state = CallState::cut;
    bool operator==(const Call&) const = default;
  };

  std::string reasoning, content;
  std::vector<Call> calls;

  void add(const ReplyEvent& event);
  bool operator==(const ParsedReply&) const = default;
};

}  // namespace yoke

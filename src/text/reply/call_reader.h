#pragma once

#include <memory>

#include "text/reply/event_writer.h"
#include "text/reply/markup.h"
#include "text/reply/markup_reader.h"
#include "text/reply/reply_rules.h"

namespace yoke {

// Reads one tool call. The parser reads what surrounds it, and ends the call if it is left open.
class CallReader {
 public:
  enum class Progress {
    moved,    // Call `step` again.
    waiting,  // For more text.
    done,
    broken,  // The text at hand does not fit the format.
  };

  virtual ~CallReader() = default;
  virtual Progress step() = 0;
  // The model has ended its turn: completes the call if it lacks only closing markup.
  virtual void stop() = 0;
};

// Each begins where its first words say.
// At {"name": "F", "arguments": {...}}.
std::unique_ptr<CallReader> read_json_call(MarkupReader& in, EventWriter& out);
// At F[ARGS]{...}.
std::unique_ptr<CallReader> read_named_call(MarkupReader& in, EventWriter& out, const ReplyRules& rules);
// At the {...} of a call that has begun.
std::unique_ptr<CallReader> read_json_arguments(MarkupReader& in, EventWriter& out);
// At the name in the function's opening tag.
std::unique_ptr<CallReader> read_tagged_call(MarkupReader& in, EventWriter& out, const ReplyRules& rules,
                                             const markup::Tags& tags);

}  // namespace yoke

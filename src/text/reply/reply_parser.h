#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/reply/reply_event.h"
#include "text/reply/reply_rules.h"

namespace yoke {

// Splits a reply into reasoning, content and tool calls as it is generated, in linear time. The events add up to the
// same however the text is cut into pieces, and hold none of the format's markup.
//
// Give it what Detokenizer gives: special tokens such as [TOOL_CALLS] and <|eom|> must appear as their spellings.
// Leave out the stop token. If the pieces are whole UTF-8 characters, so are the events' texts.
class ReplyParser {
 public:
  enum class Ending {
    stop,  // The model ended its turn, which also ends a call that lacks only its closing tags.
    cut,   // By the token limit, a stop string or a cancellation.
  };

  explicit ReplyParser(ReplyRules rules);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Text that may be the start of markup is held back until that is clear. Never throws for what a model writes.
  std::vector<ReplyEvent> push(std::string_view text);
  // Releases what is held back, and ends an open call. Call it once.
  std::vector<ReplyEvent> finish(Ending ending);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace yoke

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/events.h"
#include "server/prompter.h"
#include "text/reply/reply_parser.h"
#include "text/reply/stop_matcher.h"
#include "text/tokenizer/detokenizer.h"

namespace yoke::server {

// One reply on its way from tokens to a writer: through the detokenizer, the parser and the stop strings.
class Choice {
 public:
  Choice(size_t index, const Prompt& prompt, const ApiRequest& request, Prompter& prompter, ReplyWriter& writer);

  // A stop string ends the choice.
  void add(const event::Token& token);
  void finish(const event::Finished& finished);

  const std::optional<Ending>& ending() const { return ending_; }
  size_t generated_tokens() const { return generated_tokens_; }
  size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void read(const std::string& text);
  void pass_on(const std::vector<ReplyEvent>& events);
  void add_content(const std::string& text);
  void add_other(const ReplyEvent& event);
  void write_content(std::string text);
  void end(Ending ending);

  size_t index_, max_tokens_;
  Prompter& prompter_;
  ReplyWriter& writer_;
  Detokenizer detokenizer_;
  std::optional<ReplyParser> parser_;
  StopMatcher stops_;
  ReplyFormat format_;
  std::string call_id_prefix_;

  std::vector<SampledToken> unsent_tokens_;
  bool is_in_content_;
  std::string call_id_, call_arguments_;  // Of the latest call.
  bool has_called_ = false;
  size_t generated_tokens_ = 0, reasoning_tokens_ = 0;
  size_t classified_tokens_ = 0;  // Those up to the latest event.
  std::optional<Ending> ending_;
};

}  // namespace yoke::server

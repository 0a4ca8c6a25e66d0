#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/model_text.h"
#include "server/api_request.h"
#include "server/call_memory.h"
#include "server/grammar_constraint.h"
#include "text/reply/chat_adapter.h"

namespace yoke::server {

struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<size_t> branch_points;
  std::optional<ReplyRules> rules;  // For a chat. A raw prompt's continuation is not parsed.
  bool is_continued = false;        // The reply goes on from text, rather than from the header of a turn.
};

// Turns requests into tokens and constraints for one model. Safe to share between threads.
class Prompter {
 public:
  // `template_arguments` is a JSON object, over which a request's own chat_template_kwargs are laid.
  Prompter(ModelText text, size_t vocabulary, std::string template_arguments);
  Prompter(const Prompter&) = delete;
  Prompter& operator=(const Prompter&) = delete;

  const Tokenizer& tokenizer() const { return text_.tokenizer(); }
  CallMemory& calls() { return calls_; }
  // For the log: how the model's replies are read.
  std::string describe() const;

  // Uses up the request's chat. Throws an ApiError for a prompt of more than `context` tokens.
  std::vector<Prompt> make_prompts(ApiRequest& request, size_t context) const;
  // Of the request's chat. Far past `context` it is an estimate.
  size_t count_tokens(const ApiRequest& request, size_t context) const;
  // Null if the reply is free.
  std::shared_ptr<GrammarConstraint> make_constraint(const Prompt& prompt, const Request& settings) const;

 private:
  PreparedChat prepare(Json& chat, const std::string& reply_start) const;
  Prompt make_chat_prompt(Json& chat, const ApiRequest& request, size_t context) const;
  std::optional<size_t> estimate_vast_text(std::string_view text, size_t context) const;
  void refuse_vast_text(std::string_view text, Api api, size_t context) const;
  std::vector<size_t> find_branch_points(Json& chat, const MarkedText& text, const std::vector<TokenId>& tokens) const;

  ModelText text_;
  std::string template_arguments_;
  std::optional<ChatAdapter> adapter_;
  std::string template_fault_;  // Why there is no adapter.
  GrammarCompiler grammars_;
  CallMemory calls_;
};

}  // namespace yoke::server

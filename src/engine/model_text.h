#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/model_source.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace yoke {

// How one model's text becomes tokens: its tokenizer, chat template and stop tokens.
class ModelText {
 public:
  // With random weights and no tokenizer.json, text is read as bytes. A non-empty `template_source` replaces the
  // model's chat template.
  explicit ModelText(const ModelSource& source, const std::string& template_source = "");

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_chat_template() const { return chat_template_ || template_fault_; }
  const std::vector<TokenId>& stop_tokens() const { return stop_tokens_; }

  // A prompt without a template. It gets the tokenizer's beginning-of-text token, unless it is already written there.
  std::vector<TokenId> encode_raw_prompt(std::string_view text) const;
  // Throws unless there is a chat template that can be used.
  void require_chat_template() const;
  // `request` is a chat-completions body.
  MarkedText render_chat(const Json& request) const;

 private:
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::exception_ptr template_fault_;  // Raised only if the template is needed.
  std::vector<TokenId> stop_tokens_;
};

}  // namespace yoke

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "text/marked_text.h"

namespace yoke {

// A model's Jinja chat template, rendered as transformers' apply_chat_template renders it.
class ChatTemplate {
 public:
  // The template of the checkpoint in `folder`, if it has one, with the special tokens that it names. A non-empty
  // `source` replaces the checkpoint's own text. An empty `folder` stands for a model without files.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder, const std::string& source = "");

  // Renders a chat-completions body: `messages`, and optionally `tools`, `chat_template_kwargs`, `reasoning_effort`
  // and `add_generation_prompt` (true by default). Text that came from the request is marked literal.
  MarkedText render(const Json& request) const;

  // The spelling of the end-of-sequence token in the tokenizer's config, or empty.
  const std::string& eos_token() const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);
  std::shared_ptr<const Parts> parts_;
};

}  // namespace yoke

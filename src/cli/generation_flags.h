#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "cli/flags.h"
#include "engine/model_text.h"
#include "engine/request.h"

namespace yoke::cli {

// The flags that generate and chat share: sampling, length and the chat template.
class GenerationFlags {
 public:
  explicit GenerationFlags(Flags& flags);

  ModelText load_text(const ModelSource& source) const;
  // A chat-completions body with the system prompt, if any, and the template's arguments.
  Json new_conversation() const;
  Request make_request(std::vector<TokenId> prompt, const ModelText& text) const;

 private:
  Request request_;
  std::optional<std::string> system_prompt_;
  std::string template_file_, template_arguments_ = "{}";
  std::vector<std::string> extra_stop_tokens_;
};

}  // namespace yoke::cli

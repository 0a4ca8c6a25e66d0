#pragma once

#include <array>
#include <string_view>

#include "text/chat/template_files.h"
#include "text/jinja/template.h"

namespace yoke {

// The forms in which a template can read a message. Clients send either, whatever the model.
struct Conventions {
  enum class Content { string, parts, either };
  enum class Arguments { object, string };

  static constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};

  std::array<Content, kRoles.size()> content{};
  Arguments arguments = Arguments::object;
  bool calls_need_null_content = false;  // The template shows tool calls only under `content is none`.

  Content content_for(std::string_view role) const;
};

// Finds them by rendering short conversations in each form.
Conventions probe_conventions(const jinja::Template& program, const SpecialTokens& tokens);

}  // namespace yoke

#pragma once

#include <array>
#include <string>
#include <string_view>

#include "text/reply/chat_adapter.h"

namespace yoke {

inline constexpr std::array<std::string_view, 7> kEfforts = {"none", "minimal", "low", "medium",
                                                             "high", "xhigh",   "max"};
inline constexpr size_t kNoEffort = 0, kMediumEffort = 3;

// What a template accepts, and how its model replies.
struct TemplateWays {
  ReplyFormat format;

  std::string thinking_switch;                  // The boolean variable that turns reasoning on and off, if any.
  std::array<bool, kEfforts.size()> efforts{};  // The values that reasoning_effort may have.
  bool default_effort_is_none = false;
  bool reasoning_is_part = false;  // It shows reasoning only as a part of the content.

  // Where it shows a system message in its place.
  bool system_first = false, system_after_user = false, system_after_assistant = false, system_after_tool = false;
  // Other orders that it accepts.
  bool user_after_user = false, user_after_tool = false, assistant_first = false, system_alone = false;
};

TemplateWays probe_template(const ChatAdapter::Render& render);

}  // namespace yoke

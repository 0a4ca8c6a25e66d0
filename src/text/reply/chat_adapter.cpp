#include "text/reply/chat_adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/json.h"
#include "text/chat/request_field.h"
#include "text/reply/fit_messages.h"
#include "text/reply/markup_reader.h"
#include "text/reply/read_rules.h"

namespace yoke {
namespace {

using Type = Json::value_t;
using Reasoning = ReplyRules::Reasoning;

std::optional<size_t> read_effort(const RequestField& field) {
  if (field.value == nullptr) return std::nullopt;
  const auto* found = std::find(kEfforts.begin(), kEfforts.end(), field.text());
  if (found == kEfforts.end()) {
    fail<UsageError>("reasoning_effort is '{:.80}', expected one of {}", field.text(), fmt::join(kEfforts, ", "));
  }
  return found - kEfforts.begin();
}

// Of two that are equally near, the higher. A switch counts as none and, without other levels, as medium.
std::optional<size_t> nearest_effort(size_t wanted, const TemplateWays& ways) {
  auto offered = ways.efforts;
  if (!ways.thinking_switch.empty()) {
    offered[kNoEffort] = true;
    if (std::ranges::count(offered, true) == 1) offered[kMediumEffort] = true;
  }
  for (size_t distance = 0; distance < offered.size(); ++distance) {
    if (wanted + distance < offered.size() && offered[wanted + distance]) return wanted + distance;
    if (wanted >= distance && offered[wanted - distance]) return wanted - distance;
  }
  return std::nullopt;
}

// The request's own variables, and those that say in the template's words how much to reason.
Json template_variables(const Json& body, const TemplateWays& ways) {
  const RequestField request{&body}, given = request.member("chat_template_kwargs");
  RequestField thinking = request.member("enable_thinking");
  thinking.allow(Type::boolean);
  if (given.value != nullptr && given.member("enable_thinking").is(Type::boolean)) {
    thinking = given.member("enable_thinking");
  }
  std::optional<size_t> effort = read_effort(request.member("reasoning_effort"));
  if (effort) effort = nearest_effort(*effort, ways);

  std::optional<bool> is_on;
  if (effort) is_on = effort != kNoEffort;
  if (thinking.value != nullptr) is_on = thinking.value->get<bool>();
  if (is_on == false) effort = nearest_effort(kNoEffort, ways);
  if (is_on == true && effort.value_or(kNoEffort) == kNoEffort) {
    effort = ways.default_effort_is_none ? nearest_effort(kMediumEffort, ways) : std::nullopt;
  }

  Json variables = Json::object();
  if (is_on && !ways.thinking_switch.empty()) variables[ways.thinking_switch] = *is_on;
  if (effort && ways.efforts[*effort]) variables["reasoning_effort"] = kEfforts[*effort];
  if (given.value != nullptr) variables.update(*given.value);
  return variables;
}

// Only the template's own text counts: a user's message may end with anything.
Reasoning reasoning_after(const MarkedText& prompt, const ReplyFormat& format) {
  if (format.reasoning_open.empty()) return format.reasons() ? Reasoning::possible : Reasoning::closed;
  const std::string_view ending =
      trim_blanks(std::string_view(prompt.text).substr(prompt.literal.empty() ? 0 : prompt.literal.back().end));
  if (ending.ends_with(format.reasoning_open)) return Reasoning::opened;
  return ending.ends_with(format.reasoning_close) ? Reasoning::closed : Reasoning::possible;
}

}  // namespace

struct ChatAdapter::Parts {
  Render render;
  TemplateWays ways;
};

ChatAdapter::ChatAdapter(Render render) {
  TemplateWays ways = probe_template(render);
  parts_ = std::make_shared<const Parts>(Parts{std::move(render), std::move(ways)});
}

const ReplyFormat& ChatAdapter::format() const { return parts_->ways.format; }

PreparedChat ChatAdapter::prepare(const Json& body) const {
  check_chat_request(body);
  const TemplateWays& ways = parts_->ways;
  Json tools = read_tools(body);
  PreparedChat chat{.rules = read_rules(body, tools)};

  Json request = {{"chat_template_kwargs", template_variables(body, ways)}};
  request["messages"] = fit_messages(body["messages"], tools, ways);
  // Even under the tool_choice none, so that the prompt keeps its prefix.
  if (!tools.empty() && ways.format.has_native_tools) request["tools"] = std::move(tools);
  if (const Json* wanted = find_field(body, "add_generation_prompt")) request["add_generation_prompt"] = *wanted;

  chat.prompt = parts_->render(request);
  chat.rules.format = ways.format;
  chat.rules.reasoning = reasoning_after(chat.prompt, ways.format);
  return chat;
}

}  // namespace yoke

#include "text/reply/template_ways.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "text/reply/markup.h"
#include "text/reply/markup_reader.h"

namespace yoke {
namespace {

using Calls = ReplyFormat::Calls;
constexpr size_t kAbsent = std::string::npos;
constexpr const char* kShortId = "probe0001";

bool shows(const std::string& text, std::string_view word) { return text.find(word) != kAbsent; }

std::string word_of_message(size_t index) { return fmt::format("probe_text_{}", index); }

// A conversation with a message for each letter of `roles`: system, user, assistant, an assistant's call, or tool.
Json conversation(std::string_view roles, const std::string& id = kShortId) {
  Json body = {{"messages", Json::array()}};
  for (const char role : roles) {
    const char* name = role == 's' ? "system" : role == 'u' ? "user" : role == 't' ? "tool" : "assistant";
    Json message = {{"role", name}, {"content", word_of_message(body["messages"].size())}};
    if (role == 't') message.update({{"tool_call_id", id}, {"name", "probe_tool"}});
    if (role == 'c') {
      message.erase("content");
      message["tool_calls"] = Json::parse(R"([{"type": "function", "function":
          {"name": "probe_tool", "arguments": {"key": "probe_value"}}}])");
      message["tool_calls"][0]["id"] = id;
      body["tools"] = Json::parse(R"([{"type": "function", "function": {"name": "probe_tool",
          "description": "probe_description",
          "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "Key"}}}}}])");
    }
    body["messages"].push_back(std::move(message));
  }
  return body;
}

// The first byte that is not blank after the last `marker` before `end`, or zero.
char byte_after(const std::string& text, const std::string& marker, size_t end) {
  const size_t found = text.rfind(marker, end);
  const size_t next = found != kAbsent ? text.find_first_not_of(kBlanks, found + marker.size()) : kAbsent;
  return next != kAbsent ? text[next] : '\0';
}

std::optional<Calls> form_of_call(const std::string& text) {
  const size_t value = text.find("probe_value");
  if (value == kAbsent || !shows(text, "probe_description") || !shows(text, word_of_message(2))) return std::nullopt;
  if (shows(text, markup::kAtemTags.function_open + "probe_tool") && shows(text, markup::kMessage)) {
    return Calls::channels;
  }
  if (shows(text, markup::kXmlTags.function_open + "probe_tool") && shows(text, markup::kXmlTags.parameter_open)) {
    return Calls::xml;
  }
  if (shows(text, markup::kCalls + "probe_tool")) return Calls::named;
  if (byte_after(text, markup::kCalls, value) == '[') return Calls::json_list;
  if (byte_after(text, markup::kCallOpen, value) == '{') return Calls::json;
  return std::nullopt;
}

class Prober {
 public:
  explicit Prober(const ChatAdapter::Render& render) : render_(render) {}

  TemplateWays probe() {
    probe_calls();
    probe_efforts();
    probe_returned_reasoning();
    probe_orders();
    for (const auto& [open, close] : {std::pair{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}) {
      if (ways_.format.calls == Calls::channels || !(shows(all_text_, open) || shows(all_text_, close))) continue;
      ways_.format.reasoning_open = open;
      ways_.format.reasoning_close = close;
    }
    return ways_;
  }

 private:
  // Empty if the template refuses.
  std::string render(const Json& body) {
    try {
      std::string text = render_(body).text;
      all_text_ += text;
      return text;
    } catch (const UsageError&) {
      return {};
    }
  }

  std::string render_with(const std::string& variable, const Json& value) {
    Json body = conversation("u");
    body["chat_template_kwargs"][variable] = value;
    return render(body);
  }

  void probe_calls() {
    const std::string text = render(conversation("uct"));
    const std::optional<Calls> calls = form_of_call(text);
    if (!calls) return;
    ways_.format = {.calls = *calls, .has_native_tools = true};
    const std::string long_id = "call_probe_0123456789", with_long_id = render(conversation("uct", long_id));
    ways_.format.needs_short_ids = calls == Calls::named || calls == Calls::json_list || with_long_id.empty() ||
                                   (shows(text, kShortId) && !shows(with_long_id, long_id));
  }

  void probe_efforts() {
    for (const char* name : {"thinking", "enable_thinking"}) {
      if (render_with(name, true) != render_with(name, false)) ways_.thinking_switch = name;
    }
    const auto render_effort = [&](std::string_view effort) {
      Json body = conversation("u");
      body["reasoning_effort"] = effort;
      if (!ways_.thinking_switch.empty()) body["chat_template_kwargs"][ways_.thinking_switch] = true;
      return render(body);
    };
    std::set<std::string> texts;
    for (size_t i = 0; i < kEfforts.size(); ++i)
      ways_.efforts[i] = !texts.insert(render_effort(kEfforts[i])).first->empty();
    if (texts.size() == 1) {
      ways_.efforts = {};
    } else if (shows(render_effort("probe_effort"), "probe_effort")) {
      // It prints any word, so assume the three that such models are trained on.
      ways_.efforts = {false, false, true, true, true};
    }
    ways_.default_effort_is_none = ways_.efforts[kNoEffort] && render(conversation("u")) == render_effort("none");
  }

  // Many templates show reasoning only within the current turn.
  void probe_returned_reasoning() {
    Json body = conversation(ways_.format.has_native_tools ? "uct" : "uau");
    Json& reply = body["messages"][1];
    reply["reasoning_content"] = "probe_reasoning";
    if (shows(render(body), "probe_reasoning")) return;
    reply.erase("reasoning_content");
    reply["content"] = Json::array({{{"type", "thinking"}, {"thinking", "probe_reasoning"}}});
    ways_.reasoning_is_part = shows(render(body), "probe_reasoning");
  }

  // Whether the template shows the text of every message, in order.
  bool accepts(std::string_view roles) {
    const std::string text = render(conversation(roles));
    size_t position = 0;
    for (size_t i = 0; i < roles.size() && position != kAbsent; ++i) {
      if (roles[i] != 'c') position = text.find(word_of_message(i), position);
    }
    return position != kAbsent;
  }

  void probe_orders() {
    ways_.system_first = accepts("su");
    ways_.system_after_user = accepts("us") && accepts("usau") && accepts("usu");
    ways_.system_after_assistant = accepts("uas") && accepts("uasu");
    ways_.system_after_tool = accepts("ucts") && accepts("uctsau") && accepts("uctsu");
    ways_.user_after_user = accepts("uu");
    ways_.user_after_tool = accepts("uctu");
    ways_.assistant_first = accepts("au");
    ways_.system_alone = accepts("s");
  }

  const ChatAdapter::Render& render_;
  TemplateWays ways_;
  std::string all_text_;
};

}  // namespace

TemplateWays probe_template(const ChatAdapter::Render& render) { return Prober(render).probe(); }

}  // namespace yoke

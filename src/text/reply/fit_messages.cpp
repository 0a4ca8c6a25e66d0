#include "text/reply/fit_messages.h"

#include <map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/request_check.h"
#include "text/reply/call_ids.h"
#include "text/reply/json_stream.h"
#include "text/reply/markup.h"
#include "text/reply/markup_reader.h"

namespace yoke {
namespace {

// For the turns that a template demands and a conversation lacks.
constexpr const char* kUserFiller = "Continue.";
constexpr const char* kAssistantFiller = "OK.";

struct Message {
  std::string role, content, reasoning;
  Json calls = Json::array();
  Json others = Json::object();  // Such as name and tool_call_id.
};

void append_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

std::string text_of(const Json& object, const char* key) {
  const Json* field = find_field(object, key);
  return field != nullptr && field->is_string() ? field->get<std::string>() : "";
}

// A client sends back the arguments of a cut or malformed call as it got them. Refusing those would end the
// conversation.
Json arguments_as_object(const Json* arguments) {
  if (arguments == nullptr || arguments->is_object()) return arguments != nullptr ? *arguments : Json::object();
  const std::string_view text = trim_blanks(arguments->get_ref<const std::string&>());
  if (text.empty() || text == "null") return Json::object();
  return text[0] == '{' && is_json(text) ? parse_json(text, "the arguments") : Json{{"invalid_json", text}};
}

Json read_call(const Json& call, bool needs_short_id) {
  const Json* nested = find_field(call, "function");
  const Json& function = nested != nullptr ? *nested : call;
  const std::string id = text_of(call, "id");
  return {{"id", needs_short_id ? shorten_id(id) : id},
          {"type", "function"},
          {"function",
           {{"name", function["name"]}, {"arguments", arguments_as_object(find_field(function, "arguments"))}}}};
}

Message read_message(const Json& json, bool needs_short_ids) {
  Message message{.role = json["role"].get<std::string>(), .content = text_of(json, "content"), .others = json};
  if (message.role == "developer") message.role = "system";
  if (message.role == "function") message.role = "tool";
  for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
    if (message.reasoning.empty()) message.reasoning = text_of(json, key);
  }
  if (const Json* parts = find_field(json, "content"); parts != nullptr && parts->is_array()) {
    for (const Json& part : *parts) {
      message.content += text_of(part, "text");
      append_paragraph(message.reasoning, text_of(part, "thinking"));
    }
  }
  if (const Json* calls = find_field(json, "tool_calls")) {
    for (const Json& call : *calls) message.calls.push_back(read_call(call, needs_short_ids));
  }
  if (message.role == "tool" && needs_short_ids)
    message.others["tool_call_id"] = shorten_id(text_of(json, "tool_call_id"));
  for (const char* key : {"role", "content", "reasoning_content", "reasoning", "thinking", "tool_calls"}) {
    message.others.erase(key);
  }
  return message;
}

Json write_message(Message message, bool reasoning_is_part) {
  Json json = {{"role", message.role}, {"content", message.content}};
  if (!message.reasoning.empty() && reasoning_is_part) {
    json["content"] = Json::array({{{"type", "thinking"}, {"thinking", message.reasoning}}});
    if (!message.content.empty()) json["content"].push_back({{"type", "text"}, {"text", message.content}});
  } else if (!message.reasoning.empty()) {
    json["reasoning_content"] = message.reasoning;
  }
  if (!message.calls.empty()) json["tool_calls"] = std::move(message.calls);
  json.update(message.others);
  return json;
}

// The generic form, for templates that know nothing of tools. It is the one that most open models have seen.

std::string generic_instructions(const Json& tools) {
  std::string text = "You can call these tools:\n<tools>\n";
  for (const Json& tool : tools) text += dump_json(tool) + "\n";
  return text + "</tools>\n\nTo call one, write its name and arguments as JSON, like this, and wait for the result:\n" +
         markup::kCallOpen + "\n{\"name\": \"tool_name\", \"arguments\": {\"argument_name\": \"value\"}}\n" +
         markup::kCallClose;
}

void write_calls_as_content(Message& message) {
  for (const Json& call : std::exchange(message.calls, Json::array())) {
    const Json& function = call["function"];
    message.content += fmt::format("{}{}\n{{\"name\": {}, \"arguments\": {}}}\n{}", message.content.empty() ? "" : "\n",
                                   markup::kCallOpen, dump_json(function["name"]), dump_json(function["arguments"]),
                                   markup::kCallClose);
  }
}

class Arranger {
 public:
  explicit Arranger(const TemplateWays& ways) : ways_(ways) {}

  void add(Message message) {
    if (message.role == "system") return append_paragraph(system_text_, message.content);
    // A system message must not part a call from its results.
    if (message.role == "tool" && (last_is("tool") || (last_is("assistant") && !list_.back().calls.empty()))) {
      return add_result(std::move(message));
    }
    const bool is_empty = message.content.empty() && message.reasoning.empty() && message.calls.empty();
    if (message.role == "assistant" && is_empty) return;
    place_system_text();
    if (message.role == "assistant") {
      add_reply(std::move(message));
    } else if (message.role == "tool") {
      // Its call was compacted away, or written as content. Qwen's templates need one user message without these tags.
      const char* layout =
          ways_.format.has_native_tools ? "A tool's result:\n{}" : "<tool_response>\n{}\n</tool_response>";
      add_user({"user", fmt::format(fmt::runtime(layout), message.content)}, true);
    } else if (message.role == "user") {
      add_user(std::move(message), false);
    } else {
      list_.push_back(std::move(message));
    }
  }

  std::vector<Message> finish() {
    place_system_text();
    const bool is_system_alone = list_.size() == 1 && last_is("system");
    if (list_.empty() || (is_system_alone && !ways_.system_alone)) list_.push_back({"user", kUserFiller});
    return std::move(list_);
  }

 private:
  bool last_is(std::string_view role) const { return !list_.empty() && list_.back().role == role; }

  void add_result(Message message) {
    const auto call = tool_names_.extract(text_of(message.others, "tool_call_id"));
    if (call && find_field(message.others, "name") == nullptr) message.others["name"] = call.mapped();
    list_.push_back(std::move(message));
  }

  // A stand-in for another role shares one turn with the user messages around it.
  void add_user(Message message, bool is_stand_in) {
    const bool shares_turn = std::exchange(last_is_stand_in_, is_stand_in) || is_stand_in || !ways_.user_after_user;
    if (last_is("user") && shares_turn) return append_paragraph(list_.back().content, message.content);
    if (last_is("tool") && !ways_.user_after_tool) list_.push_back({"assistant", kAssistantFiller});
    list_.push_back(std::move(message));
    has_user_ = true;
  }

  // Some APIs send the reasoning, the text and each call of one turn as separate items.
  void add_reply(Message message) {
    if (!has_user_ && !(ways_.assistant_first && ways_.system_alone)) add_user({"user", kUserFiller}, true);
    if (!ways_.format.has_native_tools) write_calls_as_content(message);
    for (const Json& call : message.calls) tool_names_[text_of(call, "id")] = text_of(call["function"], "name");
    if (!last_is("assistant")) return list_.push_back(std::move(message));
    append_paragraph(list_.back().content, message.content);
    append_paragraph(list_.back().reasoning, message.reasoning);
    for (Json& call : message.calls) list_.back().calls.push_back(std::move(call));
  }

  // Moving it to the front would change the whole prompt. After a result it joins that result, because a new user
  // turn makes some templates drop the reasoning before it.
  void place_system_text() {
    std::string text = std::exchange(system_text_, {});
    if (text.empty()) return;
    const bool is_accepted = list_.empty()          ? ways_.system_first
                             : last_is("assistant") ? ways_.system_after_assistant
                             : last_is("tool")      ? ways_.system_after_tool
                                                    : ways_.system_after_user;
    if (is_accepted) return list_.push_back({"system", std::move(text)});
    if (!list_.empty()) text = "<system_message>\n" + text + "\n</system_message>";
    if (last_is("tool")) return append_paragraph(list_.back().content, text);
    add_user({"user", std::move(text)}, true);
  }

  const TemplateWays& ways_;
  std::vector<Message> list_;
  std::string system_text_;                        // Not yet placed.
  std::map<std::string, std::string> tool_names_;  // Of the calls without a result, by id.
  bool has_user_ = false, last_is_stand_in_ = false;
};

}  // namespace

Json fit_messages(const Json& messages, const Json& tools, const TemplateWays& ways) {
  Arranger arranger(ways);
  // First, as tools change less often than the system text, which may hold the date.
  if (!tools.empty() && !ways.format.has_native_tools) arranger.add({"system", generic_instructions(tools)});
  for (const Json& message : messages) arranger.add(read_message(message, ways.format.needs_short_ids));
  Json fitted = Json::array();
  for (Message& message : arranger.finish())
    fitted.push_back(write_message(std::move(message), ways.reasoning_is_part));
  return fitted;
}

}  // namespace yoke

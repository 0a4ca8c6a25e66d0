// The requests of OpenAI's Responses API. Nothing is stored, so each one carries its whole conversation.
#include <algorithm>

#include "server/dialects/custom_input.h"
#include "server/dialects/dialects.h"
#include "server/dialects/fields.h"
#include "server/dialects/response_writer.h"
#include "server/dialects/wording.h"
#include "text/reply/read_rules.h"

namespace yoke::server {
namespace {

std::string flat_name(const std::string& name_space, const std::string& name) {
  return name_space.empty() ? name : name_space + "." + name;
}

std::string flat_name(const Field& call) {
  return flat_name(text_of(call.member("namespace")), call.member("name").text());
}

// A string, or parts that all hold text.
std::string joined_text(const Field& content) {
  if (content.is(Type::string)) return content.text();
  std::string text;
  for (const Field& part : items_of(content)) {
    const std::string& type = inside(part, "type").text();
    if (!type.ends_with("text") && type != "refusal") refuse_type(part, "send only text");
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    text += part.member(type == "refusal" ? "refusal" : "text").text();
  }
  return text;
}

std::string reasoning_of(const Field& item) {
  if (std::optional<std::string> own = unpack_reasoning(text_of(item.member("encrypted_content")))) return *own;
  const std::string text = joined_text(item.member("content"));
  return text.empty() ? joined_text(item.member("summary")) : text;
}

Json custom_as_function(const Field& tool) {
  std::string input = "The tool's input as plain text.";
  if (const std::string grammar = text_of(inside(tool.member("format"), "definition")); !grammar.empty()) {
    input += " It must follow this grammar:\n" + grammar;
  }
  return {{"description", text_of(tool.member("description"))},
          {"parameters",
           {{"type", "object"},
            {"properties", {{kCustomInputKey, {{"type", "string"}, {"description", input}}}}},
            {"required", Json::array({kCustomInputKey})}}}};
}

class RequestReader {
 public:
  RequestReader(ApiRequest& request, ResponseStyle& style) : request_(request), style_(style) {}

  Json read_chat(const Field& body) {
    read_tools(body.member("tools"), "");
    if (const std::string text = text_of(body.member("instructions")); !text.empty()) add_message("system", text);
    const Field input = body.member("input");
    if (input.is(Type::string)) {
      add_message("user", input.text());
    } else {
      if (!input.is(Type::array)) input.refuse("a string or an array of items");
      for (const Field& item : items_of(input)) read_item(item);
    }
    Json chat = {{"messages", std::move(messages_)}, {"tools", std::move(tools_)}};
    copy_members(body, chat, {"tool_choice", "parallel_tool_calls", "chat_template_kwargs"});
    if (const Field choice = body.member("tool_choice"); choice.is(Type::object)) {
      const std::string& type = choice.member("type").text();
      if (type != "function" && type != "custom") refuse_type(choice, "name one function or custom tool");
      chat["tool_choice"] = function_tool({{"name", flat_name(choice)}});
    }
    if (const Field effort = inside(body.member("reasoning"), "effort"); effort.value != nullptr) {
      chat["reasoning_effort"] = effort.text();
    }
    if (const Field format = inside(body.member("text"), "format"); format.value != nullptr) {
      chat["response_format"] = {{"type", inside(format, "type").text()}, {"json_schema", *format.value}};
    }
    return chat;
  }

 private:
  void read_tools(const Field& tools, const std::string& name_space) {
    for (const Field& tool : items_of(tools)) {
      const std::string& type = inside(tool, "type").text();
      if (type == "namespace") {
        const Field name = tool.member("name");
        check_tool_name(name);  // Before each of its tools gets a copy.
        read_tools(tool.member("tools"), name.text());
      } else if (type == "function" || type == "custom") {
        const DeclaredTool declared{tool.member("name").text(), name_space, type == "custom"};
        const std::string name = flat_name(name_space, declared.name);
        Json function = {{"name", name}};
        copy_members(tool, function, {"description", "parameters"});
        if (is_set(tool.member("strict"))) function["strict"] = true;
        if (declared.is_custom) function.update(custom_as_function(tool));
        tools_.push_back(function_tool(std::move(function)));
        style_.tools[name] = declared;
      } else {
        skip_tool(type, request_);
      }
    }
  }

  void add_message(const std::string& role, const std::string& text) {
    messages_.push_back({{"role", role}, {"content", text}});
  }

  // The adapter joins the items of one turn into one message.
  void read_item(const Field& item) {
    const std::string type = text_of(inside(item, "type"));
    if (type.empty() || type == "message") {
      add_message(item.member("role").text(), joined_text(item.member("content")));
    } else if (type == "reasoning") {
      messages_.push_back({{"role", "assistant"}, {"reasoning_content", reasoning_of(item)}});
    } else if (type == "function_call" || type == "custom_tool_call") {
      // Read first: if a braced list in a branch of ?: throws, GCC 12 destroys its members after their scope has ended.
      const bool is_custom = type == "custom_tool_call";
      const std::string text = is_custom ? item.member("input").text() : text_of(item.member("arguments"));
      const Json arguments = is_custom ? Json{{kCustomInputKey, text}} : Json(text);
      messages_.push_back(assistant_call(item.member("call_id").text(), flat_name(item), arguments));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      add_message("tool", joined_text(item.member("output")));
      messages_.back()["tool_call_id"] = item.member("call_id").text();
    } else if (type == "additional_tools") {
      read_tools(item.member("tools"), "");
    } else if (type != "web_search_call") {  // Another server's, whose findings are in the message after it.
      refuse_type(item, "send messages, reasoning, and calls of function and custom tools with their outputs");
    }
  }

  ApiRequest& request_;
  ResponseStyle& style_;
  Json messages_ = Json::array(), tools_ = Json::array();
};

bool wants_logprobs(const Field& body) {
  return std::ranges::any_of(items_of(body.member("include")),
                             [](const Field& entry) { return entry.text() == "message.output_text.logprobs"; });
}

}  // namespace

Translation translate_response(Json& body, const Defaults& defaults) {
  const Field fields{&body};
  for (const char* key : {"previous_response_id", "conversation"}) {
    if (fields.member(key).value == nullptr) continue;
    fail<UsageError>("{} is not supported, as responses are not stored; send the whole conversation in input", key);
  }
  refuse_members(fields, {"background", "prompt"});
  ApiRequest request = read_settings(fields, fields.member("max_output_tokens"), fields.member("stop"), defaults);
  const size_t best = count_of(fields.member("top_logprobs"), 0, kMostTopLogprobs).value_or(0);
  if (wants_logprobs(fields) || best > 0) request.settings.top_logprobs = best;

  ResponseStyle style{.streams = request.streams,
                      .summarises_reasoning = inside(fields.member("reasoning"), "summary").value != nullptr};
  request.chat = std::make_shared<Json>(RequestReader(request, style).read_chat(fields));
  // Codex probes a server with an empty input.
  if (is_empty(fields.member("input"))) request.chat.reset();

  Json echo = {{"model", defaults.model_name},
               {"tools", Json::array()},
               {"tool_choice", "auto"},
               {"parallel_tool_calls", true},
               {"temperature", request.settings.sampling.temperature},
               {"top_p", request.settings.sampling.top_p}};
  copy_members(fields, echo,
               {"tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "instructions",
                "max_output_tokens", "metadata", "reasoning", "text"});
  return {std::move(request), make_response_writer(std::move(style), echo)};
}

}  // namespace yoke::server

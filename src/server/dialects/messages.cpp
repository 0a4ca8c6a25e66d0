// The requests of Anthropic's Messages API.
#include "server/dialects/dialects.h"
#include "server/dialects/fields.h"
#include "server/dialects/message_writer.h"
#include "server/dialects/wording.h"

namespace yoke::server {
namespace {

// Claude Code opens its system text with a line that changes in every request, and would spoil the whole prefix.
std::string without_billing_line(const std::string& text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

void append_block(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty() && !text.ends_with('\n')) text += '\n';
  text += more;
}

// A string, or blocks that all hold text.
std::string joined_blocks(const Field& content, bool is_system = false) {
  if (content.is(Type::string)) return is_system ? without_billing_line(content.text()) : content.text();
  std::string text;
  for (const Field& block : items_of(content)) {
    const std::string& type = inside(block, "type").text();
    if (type != "text" && type != "tool_reference") refuse_type(block, "send only text");
    const std::string& more = block.member(type == "text" ? "text" : "tool_name").text();
    append_block(text, is_system ? without_billing_line(more) : more);
  }
  return text;
}

Json tool_result(const Field& block) {
  const std::string text = joined_blocks(block.member("content"));
  return {{"role", "tool"},
          {"tool_call_id", block.member("tool_use_id").text()},
          {"content", is_set(block.member("is_error")) ? "Error: " + text : text}};
}

Json thinking(const Field& block) {
  std::string text = text_of(block.member("thinking"));
  if (text.empty()) text = unpack_reasoning(text_of(block.member("signature"))).value_or("");
  return {{"role", "assistant"}, {"reasoning_content", std::move(text)}};
}

// The adapter joins the messages of one assistant turn.
void read_message(const Field& message, Json& messages) {
  const std::string& role = inside(message, "role").text();
  if (role != "user" && role != "assistant" && role != "system") {
    fail<UsageError>("{}.role is '{:.40}', expected user, assistant or system", message.path, role);
  }
  const Field content = message.member("content");
  if (content.value == nullptr) content.refuse("a string or an array of blocks");
  if (content.is(Type::string) || role == "system") {
    return messages.push_back({{"role", role}, {"content", joined_blocks(content)}});
  }
  const size_t earlier = messages.size();
  std::string text;
  for (const Field& block : items_of(content)) {
    const std::string& type = inside(block, "type").text();
    if (type == "text") {
      append_block(text, block.member("text").text());
    } else if (type == "tool_result") {
      messages.push_back(tool_result(block));
    } else if (type == "thinking") {
      messages.push_back(thinking(block));
    } else if (type == "tool_use") {
      const Field input = block.member("input");
      input.require(Type::object);
      messages.push_back(assistant_call(block.member("id").text(), block.member("name").text(), *input.value));
    } else if (type != "redacted_thinking") {  // Another server's, which only that one can read.
      refuse_type(block, "send only text, thinking, tool_use and tool_result");
    }
  }
  if (!text.empty() || messages.size() == earlier) messages.push_back({{"role", role}, {"content", text}});
}

// A conversation that ends with the assistant's own text asks for that text to be continued.
std::string take_reply_start(Json& messages) {
  const size_t count = messages.size();
  if (count < 2 || messages[count - 2]["role"] == "assistant") return "";
  Json& last = messages.back();
  if (last["role"] != "assistant" || !last.contains("content")) return "";
  std::string start = last["content"].get<std::string>();
  messages.erase(count - 1);
  return start;
}

Json read_tools(const Field& declared, ApiRequest& request) {
  Json tools = Json::array();
  for (const Field& tool : items_of(declared)) {
    if (const std::string type = text_of(inside(tool, "type")); !type.empty() && type != "custom") {
      skip_tool(type, request);
      continue;
    }
    const Field schema = tool.member("input_schema");
    schema.require(Type::object);
    Json function = {{"name", tool.member("name").text()}};
    copy_members(tool, function, {"description"});
    function["parameters"] = *schema.value;
    if (is_set(tool.member("strict"))) function["strict"] = true;
    tools.push_back(function_tool(std::move(function)));
  }
  return tools;
}

void read_tool_choice(const Field& choice, Json& chat) {
  if (choice.value == nullptr) return;
  const std::string& type = inside(choice, "type").text();
  if (type == "tool") {
    chat["tool_choice"] = function_tool({{"name", choice.member("name").text()}});
  } else if (type == "auto" || type == "any" || type == "none") {
    chat["tool_choice"] = type == "any" ? "required" : type;
  } else {
    refuse_type(choice, "use auto, any, tool or none");
  }
  chat["parallel_tool_calls"] = !is_set(choice.member("disable_parallel_tool_use"));
}

void read_output_settings(const Field& body, Json& chat) {
  const Field config = body.member("output_config"), effort = inside(config, "effort");
  const std::string mode = text_of(inside(body.member("thinking"), "type"));
  chat["enable_thinking"] = !mode.empty() && mode != "disabled";
  if (effort.value != nullptr) chat["reasoning_effort"] = effort.text();
  for (const Field& format : {body.member("output_format"), inside(config, "format")}) {
    if (format.value == nullptr) continue;
    inside(format, "schema").require(Type::object);
    chat["response_format"] = {{"type", "json_schema"}, {"json_schema", *format.value}};
  }
}

}  // namespace

Translation translate_message(Json& body, const Defaults& defaults) {
  const Field fields{&body};
  refuse_members(fields, {"container", "mcp_servers"});
  ApiRequest request = read_settings(fields, fields.member("max_tokens"), fields.member("stop_sequences"), defaults);
  request.api = Api::anthropic;
  request.call_id_prefix = "toolu_";

  const Field turns = fields.member("messages");
  turns.require(Type::array);
  if (turns.size() == 0) fail<UsageError>("messages is empty, expected at least one message");
  Json messages = Json::array();
  if (const std::string system = joined_blocks(fields.member("system"), true); !system.empty()) {
    messages.push_back({{"role", "system"}, {"content", system}});
  }
  for (const Field& turn : items_of(turns)) read_message(turn, messages);
  request.reply_start = take_reply_start(messages);

  Json chat = {{"messages", std::move(messages)}, {"tools", read_tools(fields.member("tools"), request)}};
  read_tool_choice(fields.member("tool_choice"), chat);
  read_output_settings(fields, chat);
  copy_members(fields, chat, {"chat_template_kwargs"});
  request.chat = std::make_shared<Json>(std::move(chat));

  const MessageStyle style{.model_name = defaults.model_name,
                           .streams = request.streams,
                           .omits_thinking = text_of(inside(fields.member("thinking"), "display")) == "omitted"};
  return {std::move(request), make_message_writer(style)};
}

}  // namespace yoke::server

#include "text/reply/read_rules.h"

#include <set>

#include "base/json.h"
#include "text/chat/request_field.h"
#include "text/reply/call_ids.h"

namespace yoke {
namespace {

using Type = Json::value_t;
using ToolChoice = ReplyRules::ToolChoice;

constexpr size_t kMaxNameBytes = 256;

std::shared_ptr<const Json> any_object() { return std::make_shared<const Json>(Json{{"type", "object"}}); }

void read_tool_choice(const RequestField& choice, ReplyRules& rules) {
  if (choice.value == nullptr || *choice.value == "auto") return;
  if (*choice.value == "none") {
    if (!rules.tools.empty()) rules.tool_choice = ToolChoice::none;
    return rules.tools.clear();
  }
  rules.tool_choice = ToolChoice::required;
  if (*choice.value == "required") {
    if (rules.tools.empty()) fail<UsageError>("tool_choice is 'required', but the request has no tools");
    return;
  }
  if (!choice.is(Type::object) || !choice.member("function").is(Type::object)) {
    fail<UsageError>(R"(tool_choice is {:.80}, expected "auto", "none", "required" or )"
                     R"({{"type": "function", "function": {{"name": ...}}}})",
                     dump_json(*choice.value));
  }
  const std::string& name = choice.member("function").member("name").text();
  const Tool* tool = rules.find_tool(name);
  if (tool == nullptr) fail<UsageError>("tool_choice names the function '{:.80}', which is not among the tools", name);
  rules.tools = {Tool(*tool)};
  rules.parallel_calls = false;
}

std::shared_ptr<const Json> read_answer_schema(const RequestField& format) {
  if (format.value == nullptr) return nullptr;
  format.require(Type::object);
  const std::string& type = format.member("type").text();
  if (type == "text") return nullptr;
  if (type == "json_object") return any_object();
  if (type != "json_schema") {
    fail<UsageError>("response_format.type is '{:.80}', expected text, json_object or json_schema", type);
  }
  const RequestField details = format.member("json_schema");
  details.require(Type::object);
  const RequestField schema = details.member("schema");
  schema.require(Type::object);
  return std::make_shared<const Json>(*schema.value);
}

}  // namespace

void check_tool_name(const RequestField& field) {
  static const std::string kAllowed = std::string(kIdAlphabet) + "_-.:/";
  const std::string& name = field.text();
  if (name.empty() || name.size() > kMaxNameBytes || name.find_first_not_of(kAllowed) != std::string::npos) {
    fail<UsageError>("{} is '{:.80}', expected 1 to {} letters, digits and characters of _-.:/", field.path, name,
                     kMaxNameBytes);
  }
}

Json read_tools(const Json& body) {
  const RequestField list = RequestField{&body}.member("tools");
  Json tools = Json::array();
  std::set<std::string> names;
  for (size_t i = 0; i < list.size(); ++i) {
    const RequestField tool = list.item(i), type = tool.member("type"), function = tool.function();
    if (type.value != nullptr && type.text() != "function") {
      fail<UsageError>("{} has the type '{:.80}', which is not supported: send only tools of the type 'function'",
                       tool.path, type.text());
    }
    const RequestField name = function.member("name");
    check_tool_name(name);
    if (!names.insert(name.text()).second) {
      fail<UsageError>("{} repeats the name '{}': give each tool its own", tool.path, name.text());
    }
    function.member("parameters").allow(Type::object);
    function.member("strict").allow(Type::boolean);
    tools.push_back({{"type", "function"}, {"function", *function.value}});
    tools.back()["function"].erase("type");
  }
  return tools;
}

ReplyRules read_rules(const Json& body, const Json& tools) {
  const RequestField request{&body};
  ReplyRules rules;
  for (const Json& tool : tools) {
    const Json& function = tool["function"];
    const Json *parameters = find_field(function, "parameters"), *strict = find_field(function, "strict");
    const Json none = {{"type", "object"}, {"additionalProperties", false}};
    rules.tools.push_back({function["name"].get<std::string>(),
                           std::make_shared<const Json>(parameters != nullptr ? *parameters : none),
                           strict != nullptr && *strict == true});
  }
  const RequestField parallel = request.member("parallel_tool_calls");
  parallel.allow(Type::boolean);
  rules.parallel_calls = parallel.value == nullptr || *parallel.value == true;
  read_tool_choice(request.member("tool_choice"), rules);
  rules.answer_schema = read_answer_schema(request.member("response_format"));
  return rules;
}

}  // namespace yoke

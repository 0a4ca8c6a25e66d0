#include "text/chat/request_check.h"

#include <string>

#include "text/chat/request_field.h"

namespace yoke {
namespace {

using Type = Json::value_t;
using Field = RequestField;

void check_content(const Field& content, bool may_think) {
  if (content.value == nullptr || content.is(Type::string)) return;
  if (!content.is(Type::array)) content.refuse("a string, an array of text parts or null");
  for (size_t i = 0; i < content.size(); ++i) {
    const Field part = content.item(i);
    part.require(Type::object);
    const std::string& name = part.member("type").text();
    if (name != "text" && !(name == "thinking" && may_think)) {
      fail<UsageError>("{} has the type '{:.80}', which is not supported: send only parts of the type 'text'",
                       part.path, name);
    }
    part.member(name.c_str()).require(Type::string);
  }
}

void check_message(const Field& message) {
  message.require(Type::object);
  check_content(message.member("content"), message.member("role").text() == "assistant");
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) message.member(key).allow(Type::string);
  const Field calls = message.member("tool_calls");
  calls.allow(Type::array);
  for (size_t i = 0; i < calls.size(); ++i) {
    const Field function = calls.item(i).function();
    function.member("name").require(Type::string);
    const Field arguments = function.member("arguments");
    if (arguments.value != nullptr && !arguments.is(Type::object) && !arguments.is(Type::string)) {
      arguments.refuse("an object, or a string with the JSON of one");
    }
  }
}

void check_template_variables(const Field& variables) {
  variables.allow(Type::object);
  if (variables.value == nullptr) return;
  for (const char* key : {"messages", "tools"}) {
    if (variables.value->contains(key)) {
      fail<UsageError>("{} may not set '{}': give it at the top of the request", variables.path, key);
    }
  }
}

}  // namespace

const Json* find_field(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

void check_chat_request(const Json& request) {
  const Field body{&request, ""};
  body.require(Type::object);

  const Field messages = body.member("messages");
  messages.require(Type::array);
  if (messages.size() == 0) fail<UsageError>("messages is empty, expected at least one message");
  for (size_t i = 0; i < messages.size(); ++i) check_message(messages.item(i));

  const Field tools = body.member("tools");
  tools.allow(Type::array);
  for (size_t i = 0; i < tools.size(); ++i) {
    const Field tool = tools.item(i), function = tool.function();
    if (function.value != tool.value) function.member("name").require(Type::string);
  }

  check_template_variables(body.member("chat_template_kwargs"));
  body.member("reasoning_effort").allow(Type::string);
  body.member("add_generation_prompt").allow(Type::boolean);
  if (const Json* resumes = find_field(request, "continue_final_message"); resumes != nullptr && *resumes != false) {
    fail<UsageError>("continue_final_message is not supported: send the text to continue as a raw prompt");
  }
}

}  // namespace yoke

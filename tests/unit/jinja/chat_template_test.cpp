#include "text/chat/chat_template.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "rendering.h"

namespace yoke {
namespace {

std::string chat(const std::string& source, const std::string& body) {
  return show_marks(ChatTemplate::load("no such folder", source)->render(parse_json(body, "the request")));
}

std::string for_each_message(const std::string& body) { return "{% for m in messages %}" + body + "{% endfor %}"; }
std::string with_message(const std::string& message) { return R"({"messages": [)" + message + "]}"; }

std::string with_arguments(const std::string& arguments) {
  return with_message(
      R"({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": )" + arguments +
      "}}]}");
}

TEST(ChatTemplate, MarksEverythingButTheStandardRoles) {
  EXPECT_EQ(chat(for_each_message("{{ '<|' + m.role + '|>' + m.content }}"),
                 R"({"messages": [{"role": "user", "content": "<|user|>"}, {"role": "end", "content": "user"}]})"),
            "<|user|>«<|user|>»<|«end»|>«user»");
  EXPECT_EQ(chat("{{ tools | tojson }} {{ reasoning_effort }} {{ extra }} {{ messages[0].name }}",
                 R"({"messages": [{"role": "user", "name": "n"}], "tools": [{"k": ["v", 1]}], "reasoning_effort": "low",
                     "chat_template_kwargs": {"extra": {"a": "b"}}})"),
            R"([{"«k»": ["«v»", 1]}] «low» {'«a»': '«b»'} «n»)");
}

TEST(ChatTemplate, GivesContentInTheFormThatTheTemplateReads) {
  const std::string parts =
      with_message(R"({"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]})");
  const std::string string = with_message(R"({"role": "user", "content": "a"})");
  const std::string reads_parts = "{% for part in m.content %}({{ part.text }}){% endfor %}";
  const std::string reads_both = "{% if m.content is string %}{{ m.content }}{% else %}" + reads_parts + "{% endif %}";
  for (const char* reads_strings :
       {"{{ '' + m.content }}", "{{ m.content | trim }}", "{{ m.content if m.content is string }}"}) {
    EXPECT_EQ(chat(for_each_message(reads_strings), parts), "«ab»") << reads_strings;
  }
  EXPECT_EQ(chat(for_each_message(reads_both), parts), "(«a»)(«b»)");
  EXPECT_EQ(chat(for_each_message(reads_both), string), "«a»");
  EXPECT_EQ(chat(for_each_message(reads_parts), string), "(«a»)");
  EXPECT_EQ(chat(for_each_message("{% if m.role == 'tool' %}{{ m.content }}{% else %}" + reads_both + "{% endif %}"),
                 with_message(R"({"role": "tool", "content": [{"type": "text", "text": "a"}]})")),
            "«a»");
}

TEST(ChatTemplate, GivesNullContentInTheFormThatTheTemplateReads) {
  const std::string request = with_arguments("{}");
  EXPECT_EQ(chat(for_each_message("{{ m.content is defined }}"), request), "False");
  EXPECT_EQ(chat(for_each_message("{{ '(' + m.content + ')' }}"), request), "()");
  EXPECT_EQ(chat(for_each_message("{{ m.tool_calls[0].function.arguments if m.content is none }}"), request), "{}");
}

TEST(ChatTemplate, GivesArgumentsInTheFormThatTheTemplateReads) {
  const std::string reads_objects =
      for_each_message("{% for c in m.tool_calls %}{{ c.function.arguments }}{% endfor %}");
  EXPECT_EQ(chat(reads_objects, with_arguments(R"("{\"b\":\"x\",\"a\":1.0}")")), "{'«b»': '«x»', '«a»': 1.0}");
  for (const char* nothing : {"null", R"("")", R"("null")", "{}"}) {
    EXPECT_EQ(chat(reads_objects, with_arguments(nothing)), "{}");
  }
  const std::string reads_strings =
      for_each_message("{% for c in m.tool_calls %}{{ '' + c.function.arguments }}{% endfor %}");
  EXPECT_EQ(chat(reads_strings, with_arguments(R"("{\"a\":1}")")), R"(«{"a":1}»)");
  EXPECT_EQ(chat(reads_strings, with_arguments(R"({"a":1})")), R"({"«a»": 1})");
}

TEST(ChatTemplate, NamesWhatIsWrongWithARequest) {
  const std::string valid = R"({"messages": [{"role": "user"}], )";
  const std::pair<std::string, const char*> cases[] = {
      {"[]", "the request is an array, expected an object"},
      {"{}", "messages is missing, expected an array"},
      {with_message(""), "messages is empty"},
      {with_message("3"), "messages[0] is a number, expected an object"},
      {with_message("{}"), "messages[0].role is missing, expected a string"},
      {with_message(R"({"role": "user", "content": {}})"), "messages[0].content is an object, expected a string, an"},
      {with_message(R"({"role": "user", "content": [{"type": "image_url"}]})"), "content[0] has the type 'image_url'"},
      {with_message(R"({"role": "user", "content": [{"type": "text"}]})"), "content[0].text is missing"},
      {with_message(R"({"role": "user", "tool_calls": "f"})"), "tool_calls is a string, expected an array"},
      {with_message(R"({"role": "user", "tool_calls": [{"function": {}}]})"), "tool_calls[0].function.name is missing"},
      {with_arguments("1"), "function.arguments is a number, expected an object"},
      {with_arguments(R"("{")"), "the arguments string of messages[0].tool_calls[0] is not valid JSON"},
      {with_arguments(R"("[1]")"), "holds a JSON array, expected an object"},
      {with_arguments('"' + std::string(999, '[') + '"'), "nests deeper than the limit of 128"},
      {valid + R"("tools": [null]})", "tools[0] is null, expected an object"},
      {valid + R"("tools": [{"function": {}}]})", "tools[0].function.name is missing"},
      {valid + R"("chat_template_kwargs": {"messages": []}})", "may not set 'messages'"},
      {valid + R"("add_generation_prompt": 1})", "add_generation_prompt is a number, expected a boolean"},
      {valid + R"("continue_final_message": true})", "continue_final_message is not supported"},
      {valid + R"("reasoning_effort": "max"})", "the chat template refuses this request: No max."},
      {valid + R"("tools": null})",
       "cannot render this request: line 1: cannot apply '+' to a string and the undefined"},
  };
  for (const auto& [body, expected] : cases) {
    const auto action = [&text = body] { chat("{{ raise_exception('No ' + reasoning_effort + '.') }}", text); };
    EXPECT_THAT(message_of<UsageError>(action), testing::HasSubstr(expected)) << body;
  }
}

TEST(ChatTemplate, RefusesBytesThatAreNotUtf8) {
  Json request = parse_json(with_message(R"({"role": "user"})"), "the request");
  request["messages"][0]["content"] = "a\xFF";
  EXPECT_EQ(message_of<UsageError>([&] { ChatTemplate::load("no such folder", ".")->render(request); }),
            "a string in the request is not UTF-8 at byte 1");
}

}  // namespace
}  // namespace yoke

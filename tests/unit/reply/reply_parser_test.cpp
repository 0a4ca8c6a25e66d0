// How events flow. tests/e2e/test_reply.py checks what they add up to.
#include "text/reply/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "base/json.h"
#include "base/utf8.h"

namespace yoke {
namespace {

using Calls = ReplyFormat::Calls;
using Ending = ReplyParser::Ending;
using Kind = ReplyEvent::Kind;

ReplyRules rules_for(Calls calls) {
  const Json schema = Json::parse(R"({"properties": {"text": {"type": "string"}, "list": {"type": "array"}}})");
  ReplyRules rules{.format = {.calls = calls, .has_native_tools = true},
                   .reasoning = ReplyRules::Reasoning::possible,
                   .tools = {{"f", std::make_shared<const Json>(schema)}}};
  if (calls != Calls::channels) rules.format.reasoning_open = "<think>", rules.format.reasoning_close = "</think>";
  return rules;
}

std::string call_text(Calls calls, const std::string& key, const Json& value) {
  const std::string json = Json{{key, value}}.dump(),
                    bare = value.is_string() ? value.get<std::string>() : value.dump();
  switch (calls) {
    case Calls::json:
      return "<tool_call>\n{\"name\": \"f\", \"arguments\": " + json + "}\n</tool_call>";
    case Calls::xml:
      return "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + bare +
             "\n</parameter>\n</function>\n</tool_call>";
    case Calls::named:
      return "[TOOL_CALLS]f[ARGS]" + json;
    case Calls::json_list:
      return R"([TOOL_CALLS][{"name": "f", "arguments": )" + json + "}]";
    case Calls::channels:
      return " to=f<|message|><atem:function_calls>\n<atem:invoke name=\"f\">\n<atem:parameter name=\"" + key + "\">" +
             bare + "</atem:parameter>\n</atem:invoke>\n</atem:function_calls>";
  }
  return {};
}

// Adds up events, and checks what ReplyEvent promises of them.
struct Listener {
  ParsedReply reply;
  bool in_call = false;

  void hear(const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      ASSERT_EQ(in_call, event.kind == Kind::call_arguments || event.kind == Kind::call_end);
      ASSERT_EQ(event.text.empty(), event.kind == Kind::call_end);
      ASSERT_EQ(find_invalid_utf8(event.text), std::string::npos);
      in_call = event.kind == Kind::call_begin || event.kind == Kind::call_arguments;
      reply.add(event);
    }
  }
};

ParsedReply parse(const ReplyRules& rules, std::string_view text, size_t characters_per_piece, Ending ending) {
  ReplyParser parser(rules);
  Listener listener;
  while (!text.empty()) {
    size_t bytes = 0;
    for (size_t i = 0; i < characters_per_piece && bytes < text.size(); ++i)
      bytes += decode_utf8(text.substr(bytes)).bytes;
    listener.hear(parser.push(text.substr(0, bytes)));
    text.remove_prefix(bytes);
  }
  listener.hear(parser.finish(ending));
  EXPECT_FALSE(listener.in_call);
  return listener.reply;
}

class EachForm : public testing::TestWithParam<Calls> {};
INSTANTIATE_TEST_SUITE_P(ReplyParser, EachForm,
                         testing::Values(Calls::json, Calls::xml, Calls::named, Calls::json_list, Calls::channels));

TEST_P(EachForm, StreamsLongArgumentsAsTheyCome) {
  std::string code;
  while (code.size() < 20'000) code += "if (a < b) { print(\"x\\n\"); }\n\t";
  for (const auto& [key, value] : {std::pair<std::string, Json>{"text", code}, {"list", Json::array({code, 1})}}) {
    const std::string text = call_text(GetParam(), key, value);
    ReplyParser parser(rules_for(GetParam()));
    Listener listener;
    for (size_t at = 0; at < text.size(); at += 100) {
      const std::vector<ReplyEvent> events = parser.push(text.substr(at, 100));
      ASSERT_TRUE(!events.empty() || at < 1200 || at + 200 > text.size()) << "silent at byte " << at;
      listener.hear(events);
    }
    listener.hear(parser.finish(Ending::stop));
    ASSERT_EQ(listener.reply.calls.size(), 1);
    EXPECT_EQ(listener.reply.calls[0].state, CallState::whole);
    EXPECT_EQ(Json::parse(listener.reply.calls[0].arguments), (Json{{key, value}}));
  }
}

// A quadratic parser would take hours over these.
TEST_P(EachForm, ReadsLongRunsOfNearlyMarkup) {
  for (const std::string unit : {" ", "<", "[", "1", "</parameter> "}) {
    std::string run;
    while (run.size() < 100'000) run += unit;
    for (const char* key : {"text", "list"}) {
      const ParsedReply reply = parse(rules_for(GetParam()), call_text(GetParam(), key, "x" + run), 1, Ending::stop);
      ASSERT_EQ(reply.calls.size(), 1);
      EXPECT_EQ(Json::parse(reply.calls[0].arguments)[key], "x" + run);
    }
  }
}

TEST_P(EachForm, ReadsAnyJumbleOfMarkupTheSameHoweverItIsCut) {
  std::vector<std::string> pieces = {"<think>",
                                     "</think>",
                                     "<tool_call>",
                                     "</tool_call>",
                                     "<function=f>",
                                     "<function=",
                                     "</function>",
                                     "<parameter=text>",
                                     "<parameter=list>",
                                     "</parameter>",
                                     "[TOOL_CALLS]",
                                     "[ARGS]",
                                     "[CALL_ID]",
                                     " to=",
                                     "self",
                                     "f",
                                     "<|message|>",
                                     "<|eom|>",
                                     "<|eot|>",
                                     "<|start|>",
                                     "assistant",
                                     "<atem:function_calls>",
                                     "<atem:invoke name=\"f\">",
                                     "</atem:invoke>",
                                     "</atem:parameter>",
                                     "\"name\"",
                                     "\"arguments\"",
                                     "\"f\"",
                                     "true",
                                     "é",
                                     "\n",
                                     "\n\n",
                                     std::string(70, ' ')};
  for (const char single : std::string_view("{}[]:,\"\\<> 1")) pieces.emplace_back(1, single);
  const std::string calls[] = {call_text(GetParam(), "text", "é <"),
                               call_text(GetParam(), "list", Json::array({1, 2}))};
  std::mt19937 random(1);
  for (int round = 0; round < 4000; ++round) {
    std::string text;
    for (size_t count = random() % 9; count > 0; --count) {
      const std::string& call = calls[random() % 2];
      text += random() % 4 == 0 ? call.substr(0, random() % (call.size() + 20)) : pieces[random() % pieces.size()];
    }
    if (find_invalid_utf8(text) != std::string::npos) continue;
    SCOPED_TRACE(text);
    ReplyRules rules = rules_for(GetParam());
    if (round % 5 == 0) rules.answer_schema = rules.tools[0].parameters;
    const Ending ending = round % 2 == 0 ? Ending::stop : Ending::cut;
    const ParsedReply whole = parse(rules, text, text.size(), ending);
    ASSERT_EQ(parse(rules, text, 1, ending), whole);
    ASSERT_EQ(parse(rules, text, 2 + random() % 9, ending), whole);
    for (const ParsedReply::Call& call : whole.calls) {
      ASSERT_EQ(Json::parse(call.arguments, nullptr, false).is_object(), call.state == CallState::whole);
    }
  }
}

// A client would take valid JSON for a sign that the call was finished.
TEST(ReplyParser, ACallThatIsCutAfterJsonOfAnotherKindIsMalformed) {
  for (const std::string arguments : {"12", "\"text\"", "[1]"}) {
    const ParsedReply reply = parse(rules_for(Calls::xml), "<tool_call><function=f>" + arguments, 1, Ending::cut);
    EXPECT_EQ(reply.calls, (std::vector<ParsedReply::Call>{{"f", arguments, CallState::malformed}}));
  }
}

}  // namespace
}  // namespace yoke

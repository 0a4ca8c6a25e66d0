// The schema of the tool f, or nothing for the usual one; and then a byte of settings and what a model writes.
#include "base/hash.h"
#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "oracle/dice.h"
#include "text/reply/reply_parser.h"
#include "text/reply/stop_matcher.h"

namespace yoke::fuzz {
namespace {

using Kind = ReplyEvent::Kind;
using Pieces = std::vector<std::string_view>;

constexpr size_t kFormats = 5, kReasoningStates = 3;

constexpr std::string_view kSchema = R"({"type": "object", "$defs": {"n": {"type": ["integer", "null"]}},
"properties": {"s": {"type": "string"}, "n": {"$ref": "#/$defs/n"},
  "b": {"anyOf": [{"type": "boolean"}, {"enum": ["x"]}]},
"o": {"type": "object"}}})";

ReplyRules rules_of(size_t settings, std::shared_ptr<const Json> schema) {
  ReplyRules rules{.format = {.calls = static_cast<ReplyFormat::Calls>(settings % kFormats), .has_native_tools = true},
                   .reasoning = static_cast<ReplyRules::Reasoning>(settings / kFormats % kReasoningStates),
                   .tools = {{"f", std::move(schema)}}};
  if (rules.format.calls != ReplyFormat::Calls::channels) {
    rules.format.reasoning_open = "<think>";
    rules.format.reasoning_close = "</think>";
  } else {
    rules.reasoning = ReplyRules::Reasoning::possible;
  }
  const size_t variant = settings / kFormats / kReasoningStates;
  if (variant == 1) rules.parallel_calls = false;
  if (variant == 2) rules.tool_choice = ReplyRules::ToolChoice::none;
  if (variant == 3) rules.tool_choice = ReplyRules::ToolChoice::required;
  if (variant == 4) rules.answer_schema = rules.tools[0].parameters;
  if (variant == 5) rules.tools.clear();
  return rules;
}

// Into pieces of 1 to `most` characters.
Pieces cut(std::string_view text, size_t most) {
  Dice dice(hash_text(text));
  Pieces pieces;
  while (!text.empty()) {
    size_t end = 0;
    for (size_t n = dice.from_to(1, most); n != 0 && end < text.size(); --n) end += decode_utf8(text.substr(end)).bytes;
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end);
  }
  return pieces;
}

ParsedReply parse(const ReplyRules& rules, const Pieces& pieces, ReplyParser::Ending ending) {
  ReplyParser parser(rules);
  ParsedReply reply;
  bool is_in_call = false;
  const auto add = [&](const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      check(is_in_call == (event.kind == Kind::call_arguments || event.kind == Kind::call_end), "calls do not overlap");
      check(is_utf8(event.text), "events are whole characters");
      is_in_call = event.kind == Kind::call_begin || event.kind == Kind::call_arguments;
      reply.add(event);
    }
  };
  const bool is_accepted = accepts([&] {
    for (const std::string_view piece : pieces) add(parser.push(piece));
    add(parser.finish(ending));
  });
  check(is_accepted, "the parser takes whatever a model writes");
  check(!is_in_call, "every call ends");
  return reply;
}

void check_arguments(const ParsedReply::Call& call) {
  Json arguments;
  const bool is_json =
      Json::accept(call.arguments) && accepts([&] { arguments = parse_json(call.arguments, "the arguments"); });
  check(call.state != CallState::whole || arguments.is_object(), "a whole call's arguments are an object");
  check(call.state != CallState::cut || !is_json, "a cut call's arguments are not JSON");
}

void check_stop_string(std::string_view text, const Pieces& pieces) {
  const std::string stop = as_utf8(text.substr(text.size() - std::min<size_t>(text.size(), 4)));
  if (stop.empty()) return;
  StopMatcher matcher({stop});
  std::string kept;
  for (const std::string_view piece : pieces) kept += matcher.push(piece);
  check(kept + matcher.finish() == text.substr(0, text.find(stop)), "the text ends at the first stop string");
}

}  // namespace

void exercise(std::string_view input) {
  static const auto kUsual = std::make_shared<const Json>(parse_json(kSchema, "the schema"));
  const auto [document, bytes] = split(input);
  if (bytes.empty()) return;
  const auto schema = document.empty() ? kUsual : std::make_shared<const Json>(parse_json(document, "the schema"));
  const auto settings = static_cast<uint8_t>(bytes[0]);
  const ReplyRules rules = rules_of(settings & 0x7F, schema);
  const auto ending = settings < 0x80 ? ReplyParser::Ending::stop : ReplyParser::Ending::cut;
  const std::string text = as_utf8(bytes.substr(1));

  const ParsedReply whole = parse(rules, {text}, ending);
  for (const ParsedReply::Call& call : whole.calls) check_arguments(call);
  for (const size_t most : {1, 12}) check(parse(rules, cut(text, most), ending) == whole, "any cutting gives the same");
  check_stop_string(text, cut(text, 3));
}

std::vector<std::string> seeds() {
  const std::string arguments = R"({"s": "é\n\u00e9\"", "n": -1.5e3, "o": {"a": [true, null]}})";
  const std::string call = R"({"name": "f", "arguments": )" + arguments + "}",
                    thought = "<think>\nHm.\n</think>\n\nSo. ";
  const std::array<std::string, kFormats> replies = {
      thought + "<tool_call>\n" + call + "\n</tool_call>\n" +
          R"(<tool_call>{"arguments": "{}", "name": "g"}</tool_call>)",
      thought +
          "<tool_call>\n<function=f>\n<parameter=s>\né\n</parameter>\n<parameter=n>\n12\n</parameter>\n"
          "<parameter=b>\nTrue\n</parameter>\n<parameter=o>\n{\"a\": 1}\n</parameter>\n</function>\n</tool_call>",
      thought + "[TOOL_CALLS]f[CALL_ID]abc[ARGS]" + arguments + "[TOOL_CALLS]g[ARGS]{}",
      thought + "[TOOL_CALLS] [" + call + ", " + call + "]",
      " to=self<|message|>Hm.<|eom|><|start|>assistant to=f<|message|><atem:function_calls>\n<atem:invoke name=\"f\">\n"
      "<atem:parameter name=\"n\">12</atem:parameter>\n</atem:invoke>\n</atem:function_calls><|eom|>"
      "<|start|>assistant to=user<|message|>So."};
  std::vector<std::string> all;
  for (size_t format = 0; format < kFormats; ++format) {
    all.push_back(join("", static_cast<char>(format) + replies[format]));
    all.push_back(join("", static_cast<char>(format + 0x80) + replies[format].substr(0, 110)));
  }
  all.push_back(join(kSchema, '\1' + replies[1]));
  return all;
}

std::vector<std::string> dictionary() {
  std::vector<std::string> words =
      words_of(R"(<think> </think> <tool_call> </tool_call> <function= </function> <parameter=
    </parameter> [TOOL_CALLS] [ARGS] [CALL_ID] <|start|> <|message|> <|eom|> <|eot|> assistant to=self to=user
    <atem:function_calls> </atem:function_calls> </atem:invoke> </atem:parameter> "> "name": "arguments": "parameters":
    { } [ ] \" \\ \u \ud83d \ude42 ``` null None NaN -Infinity 1e999 🙂 type $ref # anyOf oneOf
    allOf enum const number)");
  words.insert(words.end(), {"\n", "\r\n", " ", "<atem:invoke name=\"", "<atem:parameter name=\""});
  return words;
}

}  // namespace yoke::fuzz

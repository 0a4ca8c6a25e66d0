#include "text/grammar/reply_grammar.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/schema_rules.h"

namespace yoke {
namespace {

using Calls = ReplyFormat::Calls;
using Reasoning = ReplyRules::Reasoning;
using Rigour = SchemaRules::Rigour;
using ToolChoice = ReplyRules::ToolChoice;
using markup::kAtemTags, markup::kXmlTags;

class ReplyGrammar {
 public:
  explicit ReplyGrammar(const ReplyRules& rules) : rules_(rules), form_(rules.format.calls) {}

  std::string write() { return grammar_.with_root(form_ == Calls::channels ? messages() : reasoning() + " " + body()); }

 private:
  bool uses_call_tags() const { return form_ == Calls::json || form_ == Calls::xml; }
  bool may_answer() const { return rules_.tool_choice != ToolChoice::required; }
  // Around markup, where the model's template has some.
  std::string gap() { return uses_call_tags() ? grammar_.rule(R"([ \n]{0,2})") : literal(""); }

  // What the parser would take for the end of some text.
  std::vector<std::string> text_ends() const {
    if (form_ == Calls::channels)
      return {kAtemTags.block_open, markup::kEndOfMessage, markup::kEndOfTurn, markup::kStart};
    if (!uses_call_tags()) return {markup::kCalls};
    return {markup::kCallOpen, kXmlTags.function_open};
  }

  std::string free_text() { return grammar_.text_without(text_ends()); }

  std::string json_answer() {
    return SchemaRules(grammar_, *rules_.answer_schema, "response_format", Rigour::strict).json_value();
  }

  std::string reasoning() {
    if (rules_.reasoning == Reasoning::closed) return literal("");
    std::vector<std::string> ends = text_ends();
    ends.push_back(rules_.format.reasoning_close);
    std::string rest = grammar_.text_without(ends) + " " + literal(rules_.format.reasoning_close);
    // Before free text, a gap would make XGrammar try every token that begins with a space.
    if (!may_answer() || rules_.answer_schema) rest += " " + gap();
    return rules_.reasoning == Reasoning::opened ? rest
                                                 : "(" + literal(rules_.format.reasoning_open) + " " + rest + ")?";
  }

  std::string body() {
    if (!may_answer()) return calls();
    if (rules_.tools.empty()) return rules_.answer_schema ? json_answer() : free_text();
    return rules_.answer_schema ? any_of({json_answer(), calls()}) : free_text() + " " + calls() + "?";
  }

  std::string messages() {
    const auto header = [](const std::string& recipient) { return literal(" to=" + recipient + markup::kMessage); };
    const bool may_comment = may_answer() && !rules_.answer_schema;
    const std::string aside = may_comment ? any_of({header("self"), header("commentary")}) : header("self");
    std::vector<std::string> endings;
    if (may_answer()) endings.push_back(header("user") + " " + (rules_.answer_schema ? json_answer() : free_text()));
    if (!rules_.tools.empty()) endings.push_back(calls());
    return fmt::format("({} {} {})* {}", aside, free_text(), literal(markup::kNextMessage), any_of(endings));
  }

  std::string calls() {
    std::vector<std::string> options;
    options.reserve(rules_.tools.size());
    for (const Tool& tool : rules_.tools) options.push_back(call(tool));
    const std::string one = grammar_.rule(any_of(options));
    const std::string separator = form_ == Calls::channels    ? literal(markup::kNextMessage)
                                  : form_ == Calls::json_list ? R"("," " "?)"
                                                              : gap();
    const std::string list = rules_.parallel_calls ? fmt::format("{0} ({1} {0})*", one, separator) : one;
    if (form_ == Calls::json_list)
      return grammar_.rule(fmt::format(R"({} " "? "[" {} "]")", literal(markup::kCalls), list));
    return grammar_.rule(list + " " + gap());
  }

  std::string call(const Tool& tool) {
    const auto around = [&](const std::string& before, const std::string& after) {
      return literal(before) + " " + arguments(tool) + " " + literal(after);
    };
    const std::string envelope = R"({"name": ")" + tool.name + R"(", "arguments": )";
    switch (form_) {
      case Calls::json:
        return around(markup::kCallOpen + "\n" + envelope, "}\n" + markup::kCallClose);
      case Calls::json_list:
        return around(envelope, "}");
      case Calls::named:
        return around(markup::kCalls + tool.name + markup::kArguments, "");
      case Calls::xml:  // Models of this form often leave out the outer tags.
        return fmt::format("{}? {} {}?", literal(markup::kCallOpen + "\n"),
                           around(kXmlTags.function_open + tool.name + ">\n", kXmlTags.function_close),
                           literal("\n" + markup::kCallClose));
      case Calls::channels:
        return around(fmt::format(" to={0}{1}{2}\n{3}{0}\">\n", tool.name, markup::kMessage, kAtemTags.block_open,
                                  kAtemTags.function_open),
                      kAtemTags.function_close + "\n" + kAtemTags.block_close);
    }
    return {};
  }

  std::string arguments(const Json& schema, const std::string& place, Rigour rigour) {
    SchemaRules writer(grammar_, schema, place, rigour);
    if (form_ == Calls::xml) return writer.tagged_arguments(kXmlTags);
    return form_ == Calls::channels ? writer.tagged_arguments(kAtemTags) : writer.json_arguments();
  }

  // A model that chose to call is left to write the arguments its own way, unless they are strict. One that is made
  // to call is helped by as much of the schema as can be enforced.
  std::string arguments(const Tool& tool) {
    const std::string place = tool.name + ".parameters";
    if (tool.strict) return arguments(*tool.parameters, place, Rigour::strict);
    if (!may_answer()) {
      const Ebnf::Mark before = grammar_.mark();
      try {
        return arguments(*tool.parameters, place, Rigour::lenient);
      } catch (const UsageError&) {
        grammar_.roll_back(before);
      }
    }
    if (any_arguments_.empty()) any_arguments_ = arguments(Json::object(), place, Rigour::strict);
    return any_arguments_;
  }

  const ReplyRules& rules_;
  const Calls form_;
  Ebnf grammar_;
  std::string any_arguments_;
};

}  // namespace

std::string write_reply_grammar(const ReplyRules& rules) { return ReplyGrammar(rules).write(); }

bool is_markup_token(std::string_view spelling) {
  static const std::vector<std::string> kSpellings = {
      "<think>",      "</think>",         "[THINK]",      "[/THINK]",       markup::kCallOpen,    markup::kCallClose,
      markup::kCalls, markup::kArguments, markup::kStart, markup::kMessage, markup::kEndOfMessage};
  return std::ranges::find(kSpellings, spelling) != kSpellings.end();
}

}  // namespace yoke

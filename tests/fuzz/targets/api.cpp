// The body of a request; and then a byte that picks the API and the template, and what the model would like to reply.
#include <algorithm>
#include <array>
#include <deque>

#include "base/json.h"
#include "fuzz/chat_templates.h"
#include "fuzz/target.h"
#include "server/choice.h"
#include "server/dialects/dialects.h"

namespace yoke::fuzz {
namespace {

using namespace server;

constexpr std::array<Dialect, 4> kDialects = {translate_chat_completion, translate_completion, translate_response,
                                              translate_message};
constexpr size_t kVocabulary = 256, kContext = 4096, kMostTokens = 200;  // Tokens are bytes.
constexpr TokenId kStop = 0;

Prompter& prompter_for(size_t index) {
  static std::deque<Prompter> prompters;
  if (prompters.empty()) {
    const ModelSource source{.config_text = R"({"eos_token_id": 0})", .random_weights = true};
    for (const std::string& text : chat_templates()) prompters.emplace_back(ModelText(source, text), kVocabulary, "{}");
  }
  return prompters[index % prompters.size()];
}

// The wished token or else the next that is allowed. Once the wishes run out, that tends to close what is open.
TokenId sample(GrammarConstraint* constraint, std::string_view& wish) {
  std::array<uint32_t, kVocabulary / 32> mask{};
  const bool is_free = constraint == nullptr || !constraint->fill_mask(mask);
  if (!is_free && mask == decltype(mask){}) fail("the constraint forbids every token");
  const auto is_allowed = [&](uint8_t token) { return is_free || (mask[token / 32] >> token % 32 & 1) != 0; };
  auto token = static_cast<uint8_t>(wish.empty() ? '!' : wish[0]);
  if (wish.empty()) {
    for (const char closer : {'\0', '}', ']', '"'}) {
      if (is_allowed(closer)) return closer;
    }
  } else {
    wish.remove_prefix(1);
  }
  while (!is_allowed(token)) ++token;
  return token;
}

void write_reply(size_t index, const Prompt& prompt, Translation& translation, Prompter& prompter,
                 std::string_view wish) {
  Request order = translation.request.settings;
  order.prompt = prompt.tokens;
  order.max_tokens = std::clamp<size_t>(order.max_tokens, 1, kMostTokens);
  order.check(kVocabulary);
  const auto constraint = index == 0 ? prompter.make_constraint(prompt, order) : nullptr;
  Choice choice(index, prompt, translation.request, prompter, *translation.writer);
  for (size_t samples = 1; !choice.ending(); ++samples) {
    event::Token token{sample(constraint.get(), wish)};
    if (token.id == kStop) return choice.finish({.reason = FinishReason::stop, .samples = samples});
    if (constraint) constraint->accept(token.id);
    if (order.top_logprobs) token.logprobs = Logprobs{-1, {{0xC3, -2}}};
    choice.add(token);
    if (!choice.ending() && samples == order.max_tokens) choice.finish({.samples = samples});
  }
}

void check_output(std::string_view output, bool streams) {
  const auto check_json = [](std::string_view text) {
    check(Json::accept(text) && is_utf8(text), "the client gets JSON");
  };
  if (!streams) return check_json(output);
  check(output.ends_with("\n\n"), "a stream ends with a whole event");
  for (size_t end = 0; !output.empty(); output.remove_prefix(end + 1)) {
    const std::string_view line = output.substr(0, end = output.find('\n'));
    if (line.empty() || line.starts_with(':') || line.starts_with("event: ") || line == "data: [DONE]") continue;
    check(line.starts_with("data: ") && line.find('\r') == std::string_view::npos, "no text breaks out of its event");
    check_json(line.substr(6));
  }
}

}  // namespace

void exercise(std::string_view input) {
  const auto [body, bytes] = split(input);
  const size_t settings = bytes.empty() ? 0 : static_cast<uint8_t>(bytes[0]);
  Prompter& prompter = prompter_for(settings / kDialects.size());
  Translation translation = translate(kDialects[settings % kDialects.size()], body, {.stop_tokens = {kStop}});
  const std::vector<Prompt> prompts = prompter.make_prompts(translation.request, kContext);
  const size_t choices = prompts.size() * translation.request.copies;
  check(choices <= kMostChoices, "the choices are within their limit");

  ReplyWriter& writer = *translation.writer;
  writer.begin({});
  if (translation.request.streams) writer.keep_alive(0, 1);
  for (size_t i = 0; i < choices; ++i) {
    const Prompt& prompt = prompts[i / translation.request.copies];
    check(prompt.tokens.size() <= kContext, "a prompt is within the context");
    write_reply(i, prompt, translation, prompter, i == 0 && !bytes.empty() ? bytes.substr(1) : "");
  }
  writer.end({});
  check_output(writer.take_output(), translation.request.streams);
}

std::vector<std::string> seeds() {
  const auto seed = [](size_t dialect, size_t format, const std::string& body, const std::string& reply) {
    return join(body, static_cast<char>(dialect + format * kDialects.size()) + reply);
  };
  const std::string schema = R"({"type": "object", "required": ["a"], "additionalProperties": false, "properties": {
    "a": {"type": "string", "pattern": "^[a-c]+(x|\\d{2})?$"}, "b": {"type": "integer",
    "minimum": -3, "maximum": 40}}})";
  const std::string nested = R"({"$defs": {"t": {"anyOf": [{"enum": [1, "é", null]}, {"type": "string", "maxLength": 3},
    {"type": "array", "items": {"$ref": "#/$defs/t"}, "minItems": 1}]}}, "allOf": [{"$ref": "#/$defs/t"}]})";
  const std::string call = R"(<think>Hm</think>So<tool_call>{"name": "f", "arguments": {"a": "b"}}</tool_call>)";
  const std::string hello = R"({"messages": [{"role": "user", "content": "Hi"}], )";
  const std::string tools =
      R"("tools": [{"type": "function", "function": {"name": "f", "parameters": )" + schema + "}}]";
  std::vector<std::string> all = {
      seed(0, 1,
           R"({"messages": [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "assistant", "reasoning": "Hm", "tool_calls": [{"id": "1",
        "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "4"}], "stream": true,
        "stream_options": {"include_usage": true},
        "reasoning_effort": "low", )" +
               tools + "}",
           call),
      seed(0, 0, hello + R"("n": 2, "logprobs": true, "top_logprobs": 1, "stop": ["!"], "temperature": 0.5, "seed": 1,
        "logit_bias": {"5": -1}, "max_tokens": 9, "chat_template_kwargs": {"x": 1}})",
           "Héllo!"),
      seed(0, 0, hello + R"("response_format": {"type": "json_schema", "json_schema": {"schema": )" + nested + "}}}",
           "[1]"),
      seed(1, 0, R"({"prompt": ["a", "é"], "echo": true, "stream": true, "stop": "\n"})", "b\r\n"),
      seed(1, 0, R"({"prompt": [1, 2], "logprobs": 1, "ignore_eos": true})", "é"),
      seed(2, 1, R"({"instructions": "Be brief.", "stream": true, "reasoning": {"effort": "high", "summary": "auto"},
        "input": [{"role": "user", "content": [{"type": "input_text",
        "text": "Hi"}]}, {"type": "reasoning", "summary": []},
        {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": "x"},
        {"type": "function_call_output", "call_id": "1", "output": "4"}], "tools": [{"type": "custom", "name": "f"},
        {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "g"}]}]})",
           R"(<think>Hm</think><tool_call>{"name": "f", "arguments": {"input": "\u00e9\n"}}</tool_call>)"),
      seed(2, 0, R"({"input": "Hi", "top_logprobs": 1, "text": {"format": {"type": "json_object"}}})", R"({"a": 1})"),
      seed(3, 1,
           R"({"system": "Be brief.", "stream": true, "max_tokens": 99, "thinking": {"type": "enabled"}, "messages": [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "x"},
         {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "4"}]}],
        "tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "auto"}})",
           call),
      seed(3, 2, R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "He"}]})", "llo"),
  };
  for (size_t format = 1; format < chat_templates().size(); ++format) {
    all.push_back(seed(0, format, hello + tools + R"(, "tool_choice": "required", "enable_thinking": false})", ""));
  }
  return all;
}

std::vector<std::string> dictionary() {
  return words_of(R"words(system user assistant tool name strict parallel_tool_calls none required any top_p
    top_k min_p presence_penalty repetition_penalty max_completion_tokens best_of continue_final_message
    add_generation_prompt stop_sequences output_config output_format display omitted is_error
    encrypted_content include additional_tools function_call refusal type string number integer boolean null
    array object const enum oneOf anyOf allOf not $ref # definitions properties patternProperties
    propertyNames minProperties prefixItems items maxItems uniqueItems minLength exclusiveMinimum
    exclusiveMaximum multipleOf format date-time uuid email pattern [^ ] ( ) (?: * + ? {2,} {0,99} | \w \s
    \p{L} \u00e9 . <tool_call> </tool_call> <function=f> <parameter=a> </parameter> </function> [TOOL_CALLS]
    [ARGS] <|message|> <|eom|> </think> 🙂)words");
}

}  // namespace yoke::fuzz

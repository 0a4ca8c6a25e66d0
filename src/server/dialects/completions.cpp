// OpenAI's chat completions and plain completions.

#include "server/dialects/completion_writer.h"
#include "server/dialects/dialects.h"
#include "server/dialects/fields.h"

namespace yoke::server {
namespace {

constexpr size_t kPlainDefaultTokens = 16;  // The API's own.

ApiRequest read_shared(const Field& body, const Defaults& defaults) {
  const Field newer = body.member("max_completion_tokens"),
              length = newer.value != nullptr ? newer : body.member("max_tokens");
  ApiRequest request = read_settings(body, length, body.member("stop"), defaults);
  request.copies = count_of(body.member("n"), 1, kMostChoices).value_or(1);
  return request;
}

RawPrompt read_prompt(const Field& prompt) {
  if (prompt.is(Type::string)) return prompt.text();
  if (!prompt.is(Type::array)) prompt.refuse("a string or an array of token ids");
  std::vector<TokenId> tokens(prompt.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<TokenId>(count_of(prompt.item(i), 0, std::numeric_limits<TokenId>::max()).value_or(0));
  }
  return tokens;
}

// The text of a last message that the model is to go on with, which is taken off the conversation.
std::string take_final_message(Json& body) {
  const Field messages = Field{&body}.member("messages");
  const Field last = messages.is(Type::array) && messages.size() > 1 ? messages.item(messages.size() - 1) : Field{};
  if (text_of(inside(last, "role")) != "assistant") {
    fail<UsageError>("continue_final_message needs a conversation that ends with an assistant message");
  }
  std::string text = text_of(last.member("content"));
  body["messages"].erase(messages.size() - 1);
  body.erase("continue_final_message");
  body.erase("add_generation_prompt");
  return text;
}

}  // namespace

Translation translate_chat_completion(Json& body, const Defaults& defaults) {
  const Field fields{&body};
  refuse_members(fields, {"audio", "functions", "function_call", "web_search_options"});
  for (const Field& modality : items_of(fields.member("modalities"))) {
    if (modality.text() != "text")
      fail<UsageError>("the modality '{:.40}' is not supported, only text", modality.text());
  }
  ApiRequest request = read_shared(fields, defaults);
  const size_t best = count_of(fields.member("top_logprobs"), 0, kMostTopLogprobs).value_or(0);
  if (is_set(fields.member("logprobs")) || best > 0) request.settings.top_logprobs = best;
  auto writer = make_chat_writer(fields, request, defaults);
  if (is_set(fields.member("continue_final_message"))) request.reply_start = take_final_message(body);
  request.chat = std::make_shared<Json>(std::move(body));
  return {std::move(request), std::move(writer)};
}

Translation translate_completion(Json& body, const Defaults& defaults) {
  const Field fields{&body}, prompt = fields.member("prompt"), logprobs = fields.member("logprobs");
  refuse_members(fields, {"suffix", "response_format"});
  Defaults plain = defaults;
  plain.max_tokens = defaults.max_tokens.value_or(kPlainDefaultTokens);
  ApiRequest request = read_shared(fields, plain);
  if (count_of(fields.member("best_of"), 1, kMostChoices) > request.copies) refuse_members(fields, {"best_of"});
  if (!logprobs.is(Type::boolean)) {
    request.settings.top_logprobs = count_of(logprobs, 0, kMostTopLogprobs);
  } else if (is_set(logprobs)) {  // mlx_lm.server's spelling.
    request.settings.top_logprobs = count_of(fields.member("top_logprobs"), 0, kMostTopLogprobs).value_or(0);
  }

  const bool is_list = prompt.is(Type::array) && prompt.size() > 0 && !prompt.value->front().is_number();
  if (is_list && prompt.size() * request.copies > kMostChoices) {
    fail<UsageError>("the request asks for {} completions, past the limit of {}", prompt.size() * request.copies,
                     kMostChoices);
  }
  for (const Field& one : is_list ? items_of(prompt) : std::vector{prompt})
    request.raw_prompts.push_back(read_prompt(one));
  auto writer = make_plain_writer(fields, request, defaults);
  return {std::move(request), std::move(writer)};
}

}  // namespace yoke::server

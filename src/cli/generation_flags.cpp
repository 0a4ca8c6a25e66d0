#include "cli/generation_flags.h"

#include <limits>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "cli/io.h"

namespace yoke::cli {
namespace {

constexpr size_t kLargestId = std::numeric_limits<TokenId>::max();

void add_biases(const std::string& list, Sampling& sampling) {
  for (const std::string& entry : split(list, ',')) {
    const std::vector<std::string> sides = split(entry, '=');
    if (sides.size() != 2) fail<UsageError>("found '{}'; expected ID=BIAS, such as 1234=-100", entry);
    sampling.logit_bias.emplace_back(parse_count(sides[0], 0, kLargestId), parse_number(sides[1]));
  }
}

void check_template_arguments(const std::string& text) {
  try {
    if (parse_json(text, "the value").is_object()) return;
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  fail<UsageError>(R"(found '{}'; expected a JSON object such as {{"enable_thinking": false}})", text);
}

}  // namespace

GenerationFlags::GenerationFlags(Flags& flags) {
  flags.section("Conversation");
  flags.add("--system-prompt", "TEXT", "The system message", [this](const std::string& value) {
    require_utf8(value, "the system prompt");
    system_prompt_ = value;
  });
  flags.add_text("--chat-template", "FILE", template_file_, "A Jinja template to use instead of the model's");
  flags.add("--chat-template-config,--chat-template-args", "JSON", "Variables for the template",
            [this](const std::string& value) {
              check_template_arguments(value);
              template_arguments_ = value;
            });
  flags.add_list("--extra-eos-token", "TOKEN...", "More tokens that end a reply",
                 [this](const std::string& value) { extra_stop_tokens_.push_back(value); });

  Sampling& sampling = request_.sampling;
  sampling.seed = std::random_device()();
  flags.section("Sampling");
  flags.add_count("-m,--max-tokens", request_.max_tokens, 1, kLargestId, "The longest reply (default 512)");
  flags.add_number("--temp,--temperature", sampling.temperature, "0, the default, picks the likeliest token");
  flags.add("--top-k", "N", "Keep the N likeliest tokens (default 0: all)",
            [&sampling](const std::string& value) { sampling.top_k = parse_count(value, 0, kLargestId); });
  flags.add_number("--top-p", sampling.top_p, "Keep the likeliest tokens up to this total probability (default 1)");
  flags.add_number("--min-p", sampling.min_p, "Drop tokens less than X times as likely as the best (default 0)");
  flags.add_number("--repetition-penalty", sampling.repetition_penalty, "For tokens already seen (default 1: none)");
  flags.add_number("--presence-penalty", sampling.presence_penalty, "Subtracted from tokens already generated");
  flags.add_number("--frequency-penalty", sampling.frequency_penalty, "Subtracted for each time generated");
  flags.add_count("--penalty-context", request_.penalty_context, 0, kLargestId,
                  "Penalties see only the last N tokens (default 0: all)");
  flags.add("--logit-bias", "ID=X,...", "Added to the logits of these tokens; -inf forbids one",
            [&sampling](const std::string& value) { add_biases(value, sampling); });
  flags.add("--seed", "N", "Makes the reply repeatable; with --precise, on any split (default: random)",
            [this](const std::string& value) {
              request_.sampling.seed = parse_count(value, 0, UINT64_MAX);
              request_.is_repeatable = true;
            });
}

ModelText GenerationFlags::load_text(const ModelSource& source) const {
  return ModelText(source, read_template_file(template_file_));
}

Json GenerationFlags::new_conversation() const {
  Json body = {{"messages", Json::array()}, {"chat_template_kwargs", parse_json(template_arguments_, "the value")}};
  if (system_prompt_) body["messages"].push_back({{"role", "system"}, {"content", *system_prompt_}});
  return body;
}

Request GenerationFlags::make_request(std::vector<TokenId> prompt, const ModelText& text) const {
  Request request = request_;
  request.prompt = std::move(prompt);
  request.stop_tokens = text.stop_tokens();
  for (const std::string& spelling : extra_stop_tokens_) {
    const std::optional<TokenId> token = text.tokenizer().find(spelling);
    if (!token) fail<UsageError>("--extra-eos-token: '{}' is not a token of this model", spelling);
    request.stop_tokens.push_back(*token);
  }
  return request;
}

}  // namespace yoke::cli

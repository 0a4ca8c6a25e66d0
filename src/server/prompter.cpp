#include "server/prompter.h"

#include <algorithm>

#include "base/json.h"
#include "text/chat/request_check.h"

namespace yoke::server {
namespace {

// A shorter beginning is quicker to compute again than its snapshot is worth.
constexpr size_t kLeastSharedTokens = 2 * kPageTokens;

size_t common_length(const auto& one, const auto& other) { return std::ranges::mismatch(one, other).in1 - one.begin(); }

bool is_system_message(const Json& message) { return message["role"] == "system" || message["role"] == "developer"; }

void require_room(const Prompt& prompt, Api api, size_t context) {
  if (prompt.tokens.size() > context) throw ApiError::context_overflow(api, prompt.tokens.size(), context, false);
}

void start_reply(PreparedChat& chat, const std::string& start) {
  ReplyRules& rules = chat.rules;
  if (rules.format.calls == ReplyFormat::Calls::channels || rules.needs_grammar()) {
    fail<UsageError>("continuing the last assistant message is not supported {}; end with a user message",
                     rules.needs_grammar() ? "together with a required format or tool choice" : "for this model");
  }
  std::string& text = chat.prompt.text;
  if (rules.reasoning == ReplyRules::Reasoning::opened) text += "\n" + rules.format.reasoning_close + "\n\n";
  rules.reasoning = ReplyRules::Reasoning::closed;
  chat.prompt.literal.push_back({text.size(), text.size() + start.size()});
  text += start;
}

}  // namespace

Prompter::Prompter(ModelText text, size_t vocabulary, std::string template_arguments)
    : text_(std::move(text)),
      template_arguments_(std::move(template_arguments)),
      grammars_(text_.tokenizer(), vocabulary, text_.stop_tokens()) {
  try {
    text_.require_chat_template();
    adapter_.emplace([this](const Json& body) { return text_.render_chat(body); });
  } catch (const Error& error) {
    template_fault_ = error.what();
  }
}

std::string Prompter::describe() const {
  return adapter_ ? adapter_->format().describe() : "only /v1/completions works, as " + template_fault_;
}

std::vector<Prompt> Prompter::make_prompts(ApiRequest& request, size_t context) const {
  if (const std::shared_ptr<Json> chat = std::move(request.chat)) return {make_chat_prompt(*chat, request, context)};
  std::vector<Prompt> prompts;
  for (const RawPrompt& raw : request.raw_prompts) {
    const auto* text = std::get_if<std::string>(&raw);
    if (text != nullptr) refuse_vast_text(*text, request.api, context);
    prompts.push_back({.tokens = text != nullptr ? text_.encode_raw_prompt(*text) : std::get<std::vector<TokenId>>(raw),
                       .is_continued = true});
    require_room(prompts.back(), request.api, context);
  }
  return prompts;
}

size_t Prompter::count_tokens(const ApiRequest& request, size_t context) const {
  const MarkedText text = prepare(*request.chat, request.reply_start).prompt;
  const std::optional<size_t> estimate = estimate_vast_text(text.text, context);
  return estimate ? *estimate : tokenizer().encode(text).size();
}

// Tokenizing the largest body takes seconds and a gigabyte. This reads only until the overflow is beyond doubt.
std::optional<size_t> Prompter::estimate_vast_text(std::string_view text, size_t context) const {
  constexpr size_t kPieceBytes = 1 << 16, kUsualBytesPerToken = 8;
  if (text.size() / kUsualBytesPerToken <= context) return std::nullopt;
  for (size_t read = 0, tokens = 0; text.size() - read > 2 * kPieceBytes;) {
    size_t end = read + kPieceBytes;
    while ((text[end] & 0xC0) == 0x80) --end;
    tokens += tokenizer().encode(text.substr(read, end - read)).size();
    read = end;
    if (tokens / 2 > context) return tokens * text.size() / read;
  }
  return std::nullopt;
}

void Prompter::refuse_vast_text(std::string_view text, Api api, size_t context) const {
  if (const auto tokens = estimate_vast_text(text, context))
    throw ApiError::context_overflow(api, *tokens, context, true);
}

std::shared_ptr<GrammarConstraint> Prompter::make_constraint(const Prompt& prompt, const Request& settings) const {
  std::unique_ptr<GrammarMatcher> matcher = prompt.rules ? grammars_.compile(*prompt.rules) : nullptr;
  if (!matcher) return nullptr;
  if (settings.stop_tokens != text_.stop_tokens()) {
    fail<UsageError>("a required format or tool choice needs a stop token to end on; leave out ignore_eos");
  }
  return std::make_shared<GrammarConstraint>(std::move(matcher));
}

// Leaves `chat` as it was rendered.
PreparedChat Prompter::prepare(Json& chat, const std::string& reply_start) const {
  if (!adapter_) throw UsageError(template_fault_);
  check_chat_request(chat);
  Json arguments = parse_json(template_arguments_, "the template's arguments");
  if (const Json* own = find_field(chat, "chat_template_kwargs")) arguments.update(*own);
  chat["chat_template_kwargs"] = std::move(arguments);
  calls_.restore(chat["messages"]);

  PreparedChat prepared = adapter_->prepare(chat);
  if (!reply_start.empty()) start_reply(prepared, reply_start);
  return prepared;
}

Prompt Prompter::make_chat_prompt(Json& chat, const ApiRequest& request, size_t context) const {
  PreparedChat prepared = prepare(chat, request.reply_start);
  refuse_vast_text(prepared.prompt.text, request.api, context);
  Prompt prompt{.tokens = tokenizer().encode(prepared.prompt),
                .rules = std::move(prepared.rules),
                .is_continued = !request.reply_start.empty()};
  require_room(prompt, request.api, context);
  prompt.branch_points = find_branch_points(chat, prepared.prompt, prompt.tokens);
  return prompt;
}

// Renders what a later request may send instead, and sees where it parts from this prompt. Leaves `chat` changed.
std::vector<size_t> Prompter::find_branch_points(Json& chat, const MarkedText& text,
                                                 const std::vector<TokenId>& tokens) const {
  std::vector<size_t> points;
  try {
    // The next turn, if the template or the client changes the reply. Only the short rest needs tokenizing.
    chat["add_generation_prompt"] = false;
    const std::string history = adapter_->prepare(chat).prompt.text;
    if (text.text.starts_with(history) && history.size() < text.text.size()) {
      const size_t header = tokenizer().encode(std::string_view(text.text).substr(history.size())).size();
      if (header < tokens.size()) points.push_back(tokens.size() - header);
    }
    // Another conversation with the same system text and tools.
    auto& messages = chat["messages"].get_ref<Json::array_t&>();
    messages.erase(std::ranges::find_if_not(messages, is_system_message), messages.end());
    messages.push_back({{"role", "user"}, {"content", "\x01"}});
    const size_t shared = common_length(tokens, tokenizer().encode(adapter_->prepare(chat).prompt));
    if (shared >= kLeastSharedTokens && shared < tokens.size()) points.insert(points.begin(), shared);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the template refuses the variant, and these are only hints.
  }
  return points;
}

}  // namespace yoke::server

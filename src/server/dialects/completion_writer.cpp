#include "server/dialects/completion_writer.h"

#include <algorithm>
#include <ctime>

#include "server/dialects/wording.h"

namespace yoke::server {
namespace {

using Kind = ReplyEvent::Kind;

const char* finish_reason(const Ending& ending) {
  return ending.is_cut() ? "length" : ending.reason == Ending::Reason::tool_calls ? "tool_calls" : "stop";
}

class EnvelopeWriter : public ReplyWriter {
 public:
  EnvelopeWriter(const Field& body, const ApiRequest& request, const Defaults& defaults, const char* id_prefix,
                 const char* object)
      : ReplyWriter(request.streams),
        streams_usage_(is_set(inside(body.member("stream_options"), "include_usage"))),
        envelope_({{"id", new_id(id_prefix)},
                   {"object", object},
                   {"created", std::time(nullptr)},
                   {"model", defaults.model_name}}) {}

  void end(const Usage& usage) override {
    Json last = envelope_;
    last["choices"] = whole_choices_;
    last["usage"] = {{"prompt_tokens", usage.prompt},
                     {"completion_tokens", usage.generated},
                     {"total_tokens", usage.prompt + usage.generated},
                     {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
                     {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning}}}};
    if (!streams()) return write(dump_json(last));
    if (streams_usage_) write(data_event(last));
    write("data: [DONE]\n\n");
  }

  // A comment, as mlx_lm.server sends. An empty chunk would pass for the first token with tools that time it.
  void keep_alive(size_t tokens_read, size_t prompt_tokens) override {
    write(fmt::format(": keepalive {}/{}\n\n", tokens_read, prompt_tokens));
  }

  void fail(const ApiError& error) override { write(data_event(error.body(Api::openai))); }

 protected:
  // A chunk of a stream, or else one of the reply's choices. `content` is its delta, message or text.
  void put_choice(size_t index, const char* key, Json content, Json logprobs, const Ending* ending) {
    Json choice = {{"index", index},
                   {key, std::move(content)},
                   {"logprobs", std::move(logprobs)},
                   {"finish_reason", ending != nullptr ? Json(finish_reason(*ending)) : Json()}};
    if (!streams()) {
      whole_choices_[index] = std::move(choice);
      return;
    }
    Json chunk = envelope_;
    chunk["choices"] = Json::array({std::move(choice)});
    if (streams_usage_) chunk["usage"] = nullptr;
    write(data_event(chunk));
  }

 private:
  bool streams_usage_;
  Json envelope_, whole_choices_ = Json::array();
};

class ChatWriter final : public EnvelopeWriter {
 public:
  ChatWriter(const Field& body, const ApiRequest& request, const Defaults& defaults)
      : EnvelopeWriter(body, request, defaults, "chatcmpl-",
                       request.streams ? "chat.completion.chunk" : "chat.completion"),
        has_logprobs_(request.settings.top_logprobs),
        drafts_(request.copies) {}

  void add(size_t choice, const Piece& piece) override {
    Draft& draft = drafts_[choice];
    if (piece.kind == Kind::call_begin) draft.call_ids.push_back(piece.call_id);
    if (!streams()) {
      draft.reply.add(piece);
      draft.tokens.insert(draft.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    } else if (piece.kind != Kind::call_end) {
      open_stream(choice);
      put_choice(choice, "delta", delta_of(piece, draft.call_ids.size() - 1), logprobs_of(piece.tokens), nullptr);
    }
  }

  void end_choice(size_t choice, const Ending& ending) override {
    const Draft& draft = drafts_[choice];
    if (!streams()) return put_choice(choice, "message", message_of(draft), logprobs_of(draft.tokens), &ending);
    open_stream(choice);
    put_choice(choice, "delta", Json::object(), nullptr, &ending);
  }

 private:
  struct Draft {
    ParsedReply reply;
    std::vector<std::string> call_ids;
    std::vector<SampledToken> tokens;
    bool is_open = false;
  };

  // Clients are split between the two names.
  static Json reasoning_fields(const std::string& text) { return {{"reasoning_content", text}, {"reasoning", text}}; }

  static Json call_of(const std::string& id, const std::string& name, const std::string& arguments) {
    return {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
  }

  static Json delta_of(const Piece& piece, size_t call_index) {
    if (piece.kind == Kind::content) return {{"content", piece.text}};
    if (piece.kind == Kind::reasoning) return reasoning_fields(piece.text);
    Json call = piece.kind == Kind::call_begin ? call_of(piece.call_id, piece.text, "")
                                               : Json{{"function", {{"arguments", piece.text}}}};
    call["index"] = call_index;
    return {{"tool_calls", Json::array({std::move(call)})}};
  }

  static Json message_of(const Draft& draft) {
    const ParsedReply& reply = draft.reply;
    Json message = {{"role", "assistant"}, {"content", reply.content}, {"refusal", nullptr}};
    if (!reply.reasoning.empty()) message.update(reasoning_fields(reply.reasoning));
    for (size_t i = 0; i < reply.calls.size(); ++i) {
      if (reply.calls[i].state == CallState::cut) continue;
      message["tool_calls"].push_back(call_of(draft.call_ids[i], reply.calls[i].name, reply.calls[i].arguments));
      if (reply.content.empty()) message["content"] = nullptr;
    }
    return message;
  }

  Json logprobs_of(const std::vector<SampledToken>& tokens) const {
    return has_logprobs_ ? Json{{"content", logprobs_list(tokens)}, {"refusal", nullptr}} : Json();
  }

  void open_stream(size_t choice) {
    if (std::exchange(drafts_[choice].is_open, true)) return;
    put_choice(choice, "delta", {{"role", "assistant"}, {"content", ""}}, logprobs_of({}), nullptr);
  }

  bool has_logprobs_;
  std::vector<Draft> drafts_;
};

class PlainWriter final : public EnvelopeWriter {
 public:
  PlainWriter(const Field& body, const ApiRequest& request, const Defaults& defaults)
      : EnvelopeWriter(body, request, defaults, "cmpl-", "text_completion"),
        has_logprobs_(request.settings.top_logprobs),
        copies_(request.copies) {
    const bool echoes = is_set(body.member("echo"));
    for (const RawPrompt& prompt : request.raw_prompts) {
      const auto* text = std::get_if<std::string>(&prompt);
      if (echoes && (text == nullptr || has_logprobs_)) {
        yoke::fail<UsageError>("echo is not supported with logprobs or token ids; `yoke score` rates a given text");
      }
      drafts_.push_back({echoes ? *text : "", {}, text != nullptr ? characters_in(*text) : 0});
    }
  }

  // Only now is each prompt known to fit the context, and so to be small enough to copy.
  void begin(const Usage& /*usage*/) override {
    for (const Draft& draft : std::exchange(drafts_, {})) drafts_.insert(drafts_.end(), copies_, draft);
  }

  void add(size_t choice, const Piece& piece) override {
    Draft& draft = drafts_[choice];
    draft.text += piece.text;
    draft.tokens.insert(draft.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    if (streams()) flush(choice, nullptr);
  }

  void end_choice(size_t choice, const Ending& ending) override { flush(choice, &ending); }

 private:
  struct Draft {
    std::string text;
    std::vector<SampledToken> tokens;
    size_t offset = 0;  // Of the next token, in characters from the start of the prompt.
  };

  static size_t characters_in(std::string_view text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  }

  static Json take_logprobs(Draft& draft) {
    Json lists;
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[key] = Json::array();
    for (SampledToken& token : std::exchange(draft.tokens, {})) {
      Json best;
      token.best.push_back(token.chosen);
      for (const TokenOdds& odds : token.best) best[token_spelling(odds.bytes)] = odds.logprob;
      lists["tokens"].push_back(token_spelling(token.chosen.bytes));
      lists["token_logprobs"].push_back(token.chosen.logprob);
      lists["top_logprobs"].push_back(std::move(best));
      lists["text_offset"].push_back(draft.offset);
      draft.offset += characters_in(token.chosen.bytes);
    }
    return lists;
  }

  void flush(size_t choice, const Ending* ending) {
    Draft& draft = drafts_[choice];
    put_choice(choice, "text", std::exchange(draft.text, {}), has_logprobs_ ? take_logprobs(draft) : Json(), ending);
  }

  bool has_logprobs_;
  size_t copies_;
  std::vector<Draft> drafts_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_chat_writer(const Field& body, const ApiRequest& request, const Defaults& defaults) {
  return std::make_unique<ChatWriter>(body, request, defaults);
}

std::unique_ptr<ReplyWriter> make_plain_writer(const Field& body, const ApiRequest& request, const Defaults& defaults) {
  return std::make_unique<PlainWriter>(body, request, defaults);
}

}  // namespace yoke::server

// The replies of Anthropic's Messages API: a list of blocks, each of which is started, filled and stopped.
#include "server/dialects/message_writer.h"

#include <array>

#include "base/json.h"
#include "server/dialects/wording.h"

namespace yoke::server {
namespace {

using Kind = ReplyEvent::Kind;

// The names that differ between the kinds of block.
struct BlockForm {
  const char *delta_type, *text_key;
};

constexpr BlockForm kText{"text_delta", "text"};
constexpr BlockForm kThinking{"thinking_delta", "thinking"};
constexpr BlockForm kToolUse{"input_json_delta", "partial_json"};

// Here the input tokens leave out the cached ones, and clients add the two.
Json usage_of(const Usage& usage) {
  return {{"input_tokens", usage.prompt - usage.cached},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached},
          {"output_tokens", usage.generated},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning}}}};
}

class MessageWriter final : public ReplyWriter {
 public:
  explicit MessageWriter(const MessageStyle& style)
      : ReplyWriter(style.streams), omits_thinking_(style.omits_thinking) {
    message_ = {{"id", new_id("msg_")},      {"type", "message"},        {"role", "assistant"},
                {"model", style.model_name}, {"content", Json::array()}, {"stop_reason", nullptr},
                {"stop_sequence", nullptr}};
  }

  void begin(const Usage& usage) override {
    message_["usage"] = usage_of(usage);
    send({{"type", "message_start"}, {"message", message_}});
  }

  void add(size_t /*choice*/, const Piece& piece) override {
    switch (piece.kind) {
      case Kind::reasoning:
        if (form_ != &kThinking) open(kThinking, {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
        return extend(piece.text);
      case Kind::content:
        if (form_ != &kText) open(kText, {{"type", "text"}, {"text", ""}});
        return extend(piece.text);
      case Kind::call_begin:
        return open(kToolUse,
                    {{"type", "tool_use"}, {"id", piece.call_id}, {"name", piece.text}, {"input", Json::object()}});
      case Kind::call_arguments:
        return extend(piece.text);
      case Kind::call_end:
        return end_call(piece.state);
    }
  }

  void end_choice(size_t /*choice*/, const Ending& ending) override {
    constexpr std::array kReasons = {"end_turn", "stop_sequence", "tool_use", "max_tokens",
                                     "model_context_window_exceeded"};
    close();
    message_["stop_reason"] = kReasons.at(static_cast<size_t>(ending.reason));
    if (ending.reason == Ending::Reason::stop_string) message_["stop_sequence"] = ending.stop_string;
  }

  void end(const Usage& usage) override {
    message_["usage"] = usage_of(usage);
    if (!streams()) return write(dump_json(message_));
    send({{"type", "message_delta"},
          {"delta", {{"stop_reason", message_["stop_reason"]}, {"stop_sequence", message_["stop_sequence"]}}},
          {"usage", usage_of(usage)}});
    send({{"type", "message_stop"}});
  }

  void keep_alive(size_t /*tokens_read*/, size_t /*prompt_tokens*/) override { send({{"type", "ping"}}); }

  void fail(const ApiError& error) override { send(error.body(Api::anthropic)); }

 private:
  void send(const Json& event) {
    if (streams()) write(typed_event(event));
  }

  void send_delta(const char* type, const char* key, const std::string& text) {
    send({{"type", "content_block_delta"},
          {"index", message_["content"].size()},
          {"delta", {{"type", type}, {key, text}}}});
  }

  bool shows_text() const { return form_ != &kThinking || !omits_thinking_; }

  void open(const BlockForm& form, Json block) {
    close();
    form_ = &form;
    block_ = std::move(block);
    text_.clear();
    send({{"type", "content_block_start"}, {"index", message_["content"].size()}, {"content_block", block_}});
  }

  void extend(const std::string& text) {
    text_ += text;
    if (shows_text()) send_delta(form_->delta_type, form_->text_key, text);
  }

  void end_call(CallState state) {
    // Clients run a call as soon as its block stops, with whatever they could parse of it.
    if (state == CallState::cut) {
      form_ = nullptr;
      return;
    }
    block_["input"] = state == CallState::whole ? parse_json(text_, "the arguments") : Json{{"invalid_json", text_}};
    close();
  }

  void close() {
    if (form_ == nullptr) return;
    if (form_ != &kToolUse && shows_text()) block_[form_->text_key] = text_;
    if (form_ == &kThinking) {
      const std::string signature = pack_reasoning(omits_thinking_ ? text_ : "");
      block_["signature"] = signature;
      send_delta("signature_delta", "signature", signature);
    }
    send({{"type", "content_block_stop"}, {"index", message_["content"].size()}});
    message_["content"].push_back(std::move(block_));
    form_ = nullptr;
  }

  bool omits_thinking_;
  Json message_;  // Its content has the stopped blocks.

  // The open block, if `form_` is set.
  const BlockForm* form_ = nullptr;
  Json block_;
  std::string text_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_message_writer(const MessageStyle& style) {
  return std::make_unique<MessageWriter>(style);
}

}  // namespace yoke::server

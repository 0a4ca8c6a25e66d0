// The replies of OpenAI's Responses API: a list of items, each of which is announced, filled and closed.
#include "server/dialects/response_writer.h"

#include <ctime>

#include "base/json.h"
#include "server/dialects/custom_input.h"
#include "server/dialects/wording.h"

namespace yoke::server {
namespace {

using Kind = ReplyEvent::Kind;

// The names that differ between the kinds of item.
struct ItemForm {
  const char *type, *id_prefix;
  const char* text_event;  // Without .delta or .done.
  const char* text_key;
  // For the items whose text is in a part.
  const char *parts_key = nullptr, *part_type = nullptr, *part_event = nullptr, *part_index_key = nullptr;
};

constexpr ItemForm kMessage{"message", "msg_",        "output_text",  "text",
                            "content", "output_text", "content_part", "content_index"};
constexpr ItemForm kReasoning{"reasoning",      "rs_",          "reasoning_text", "text", "content",
                              "reasoning_text", "content_part", "content_index"};
constexpr ItemForm kSummary{"reasoning", "rs_",          "reasoning_summary_text", "text",
                            "summary",   "summary_text", "reasoning_summary_part", "summary_index"};
constexpr ItemForm kFunctionCall{"function_call", "fc_", "function_call_arguments", "arguments"};
constexpr ItemForm kCustomCall{"custom_tool_call", "ctc_", "custom_tool_call_input", "input"};

class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(ResponseStyle style, const Json& echo) : ReplyWriter(style.streams), style_(std::move(style)) {
    response_ = {{"id", new_id("resp_")},   {"object", "response"}, {"created_at", std::time(nullptr)},
                 {"status", "in_progress"}, {"error", nullptr},     {"incomplete_details", nullptr},
                 {"output", Json::array()}, {"usage", nullptr},     {"store", false}};
    response_.update(echo);
  }

  void begin(const Usage& /*usage*/) override {
    send_response("created");
    send_response("in_progress");
  }

  void add(size_t /*choice*/, const Piece& piece) override {
    switch (piece.kind) {
      case Kind::reasoning:
        return add_text(style_.summarises_reasoning ? kSummary : kReasoning, piece);
      case Kind::content:
        return add_text(kMessage, piece);
      case Kind::call_begin:
        return open_call(piece);
      case Kind::call_arguments:
        return extend(form_ == &kCustomCall ? custom_input_.push(piece.text) : piece.text);
      case Kind::call_end:
        if (form_ == &kCustomCall && piece.state != CallState::cut) extend(custom_input_.finish());
        return close(piece.state != CallState::cut);
    }
  }

  void end_choice(size_t /*choice*/, const Ending& ending) override {
    is_cut_ = ending.is_cut();
    close(!is_cut_);
  }

  void end(const Usage& usage) override {
    const char* status = is_cut_ ? "incomplete" : "completed";
    response_["status"] = status;
    if (is_cut_) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {{"input_tokens", usage.prompt},
                          {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
                          {"output_tokens", usage.generated},
                          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
                          {"total_tokens", usage.prompt + usage.generated}};
    if (!streams()) write(dump_json(response_));
    send_response(status);
  }

  // Codex does not count comments as signs of life.
  void keep_alive(size_t /*tokens_read*/, size_t /*prompt_tokens*/) override { send_response("in_progress"); }

  void fail(const ApiError& error) override {
    // The API documents the details at the top of the event, and the openai package raises them from "error".
    Json event = {{"code", error.code()}, {"message", error.what()}, {"param", nullptr}};
    event.update(error.body(Api::openai));
    send_event("error", event);
    response_["status"] = "failed";
    response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
    send_response("failed");
  }

 private:
  void send_event(const std::string& type, const Json& members) {
    Json event = {{"type", type}, {"sequence_number", sequence_number_++}};
    event.update(members);
    write(typed_event(event));
  }

  void send_response(const char* status) {
    if (streams()) send_event(fmt::format("response.{}", status), {{"response", response_}});
  }

  void send_item(const char* stage) {
    if (!streams()) return;
    send_event(fmt::format("response.output_item.{}", stage),
               {{"output_index", response_["output"].size()}, {"item", item_}});
  }

  void send_within_item(const char* subject, const char* stage, Json members) {
    if (!streams()) return;
    members["item_id"] = item_["id"];
    members["output_index"] = response_["output"].size();
    if (form_->parts_key != nullptr) members[form_->part_index_key] = 0;
    send_event(fmt::format("response.{}.{}", subject, stage), members);
  }

  void send_text(const char* stage, const char* key, const std::string& text, const std::vector<SampledToken>& tokens) {
    Json members = {{key, text}};
    if (form_ == &kMessage) members["logprobs"] = logprobs_list(tokens);
    send_within_item(form_->text_event, stage, std::move(members));
  }

  Json part() const {
    Json part = {{"type", form_->part_type}, {"text", text_}};
    if (form_ == &kMessage) part.update({{"annotations", Json::array()}, {"logprobs", logprobs_list(tokens_)}});
    return part;
  }

  void open(const ItemForm& form, const Json& members) {
    close(true);
    form_ = &form;
    text_.clear();
    tokens_.clear();
    item_ = {{"id", new_id(form.id_prefix)}, {"type", form.type}, {"status", "in_progress"}};
    item_.update(members);
    if (form.parts_key != nullptr) item_[form.parts_key] = Json::array();
    send_item("added");
    if (form.parts_key != nullptr) send_within_item(form.part_event, "added", {{"part", part()}});
  }

  void open_call(const Piece& piece) {
    const auto found = style_.tools.find(piece.text);
    const DeclaredTool tool = found != style_.tools.end() ? found->second : DeclaredTool{piece.text};
    const ItemForm& form = tool.is_custom ? kCustomCall : kFunctionCall;
    Json members = {{"call_id", piece.call_id}, {"name", tool.name}, {form.text_key, ""}};
    if (!tool.name_space.empty()) members["namespace"] = tool.name_space;
    open(form, members);
    custom_input_ = {};
  }

  void add_text(const ItemForm& form, const Piece& piece) {
    if (form_ != &form) open(form, &form == &kMessage ? Json{{"role", "assistant"}} : Json{{"summary", Json::array()}});
    extend(piece.text, piece.tokens);
  }

  void extend(const std::string& text, const std::vector<SampledToken>& tokens = {}) {
    if (text.empty()) return;
    text_ += text;
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    send_text("delta", "delta", text, tokens);
  }

  void close(bool is_whole) {
    if (form_ == nullptr) return;
    const bool is_call = form_->parts_key == nullptr;
    item_["status"] = is_whole ? "completed" : "incomplete";
    item_[is_call ? form_->text_key : form_->parts_key] = is_call ? Json(text_) : Json::array({part()});
    if (!is_call && form_ != &kMessage) item_["encrypted_content"] = pack_reasoning(text_);
    // Clients run a call as soon as it is done, whatever its status.
    if (is_whole || !is_call) {
      send_text("done", form_->text_key, text_, tokens_);
      if (!is_call) send_within_item(form_->part_event, "done", {{"part", part()}});
      send_item("done");
    }
    response_["output"].push_back(std::move(item_));
    form_ = nullptr;
  }

  ResponseStyle style_;
  Json response_;  // Its output has the closed items.
  size_t sequence_number_ = 0;
  bool is_cut_ = false;

  // The open item, if `form_` is set.
  const ItemForm* form_ = nullptr;
  Json item_;
  std::string text_;
  std::vector<SampledToken> tokens_;
  CustomInput custom_input_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_response_writer(ResponseStyle style, const Json& echo) {
  return std::make_unique<ResponseWriter>(std::move(style), echo);
}

}  // namespace yoke::server

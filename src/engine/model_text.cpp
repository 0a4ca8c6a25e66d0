#include "engine/model_text.h"

#include <filesystem>

#include "base/error.h"

namespace yoke {
namespace {

Tokenizer load_tokenizer(const ModelSource& source) {
  const auto path = std::filesystem::path(source.folder) / "tokenizer.json";
  if (!source.folder.empty() && std::filesystem::exists(path)) return Tokenizer::from_file(path);
  if (source.random_weights) return Tokenizer::bytes();
  fail("{} has no tokenizer.json, which yoke needs to read text; transformers writes one with save_pretrained",
       source.folder);
}

}  // namespace

ModelText::ModelText(const ModelSource& source, const std::string& template_source)
    : tokenizer_(load_tokenizer(source)), stop_tokens_(source.stop_tokens()) {
  try {
    chat_template_ = ChatTemplate::load(source.folder, template_source);
  } catch (const Error&) {
    template_fault_ = std::current_exception();
  }
  if (chat_template_) {  // Some configs name only the end of a document, and not the end of a turn.
    if (const auto end_of_turn = tokenizer_.find(chat_template_->eos_token())) stop_tokens_.push_back(*end_of_turn);
  }
}

std::vector<TokenId> ModelText::encode_raw_prompt(std::string_view text) const {
  std::vector<TokenId> tokens = tokenizer_.encode(text);
  std::vector<TokenId> framed = tokenizer_.add_special_tokens(tokens);
  const std::vector<TokenId> frame = tokenizer_.add_special_tokens({});
  return !tokens.empty() && !frame.empty() && tokens[0] == frame[0] ? tokens : framed;
}

void ModelText::require_chat_template() const {
  if (template_fault_) std::rethrow_exception(template_fault_);
  if (!chat_template_) fail("this model has no chat template; give one with --chat-template, or use a raw prompt");
}

MarkedText ModelText::render_chat(const Json& request) const {
  require_chat_template();
  return chat_template_->render(request);
}

}  // namespace yoke

#include "engine/speculation/draft_model.h"

#include <filesystem>

#include "base/error.h"
#include "models/decoder.h"
#include "text/tokenizer/tokenizer.h"

namespace yoke {
namespace {

// The sizes of one family pad their vocabularies differently, and its tuned models add a few special tokens.
constexpr size_t kMostUnsharedTokens = 128;

std::optional<Tokenizer> tokenizer_of(const ModelSource& source) {
  const auto path = std::filesystem::path(source.folder) / "tokenizer.json";
  if (source.folder.empty() || !std::filesystem::exists(path)) return std::nullopt;
  return Tokenizer::from_file(path);
}

// Empty if there is none.
std::string vocabulary_difference(const ModelSource& model, const ModelSource& draft) {
  const std::optional<Tokenizer> own = tokenizer_of(model), other = tokenizer_of(draft);
  const bool has_texts = own && other;
  const size_t size = has_texts ? own->size() : text_config(model.config()).count("vocab_size");
  const size_t draft_size = has_texts ? other->size() : text_config(draft.config()).count("vocab_size");
  if (std::max(size, draft_size) - std::min(size, draft_size) > (has_texts ? kMostUnsharedTokens : 0)) {
    return fmt::format("it has {} tokens, and the model {}", draft_size, size);
  }
  for (TokenId token = 0; has_texts && std::cmp_less(token, std::min(size, draft_size)); ++token) {
    const bool are_special = own->is_special(token) && other->is_special(token);
    if (are_special || own->bytes_of(token) == other->bytes_of(token)) continue;
    return fmt::format("its token {} is {:?}, and the model's {:?}", token, other->bytes_of(token),
                       own->bytes_of(token));
  }
  return "";
}

}  // namespace

void attach_draft_model(ModelSource& source, const std::string& name, const Speculation& speculation) {
  if (speculation.mode != Speculation::Mode::automatic) {
    fail<UsageError>("a draft model is used only with --speculate auto; leave out one of the two");
  }
  const ModelSource draft = locate_model(name, source.random_weights);
  if (const std::string difference = vocabulary_difference(source, draft); !difference.empty()) {
    fail<UsageError>("the draft model {} has another vocabulary: {}; use a smaller model of the same family", name,
                     difference);
  }
  source.set_draft(draft);
}

}  // namespace yoke

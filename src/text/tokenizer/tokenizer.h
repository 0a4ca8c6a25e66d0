#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/marked_text.h"

namespace yoke {

// Byte-pair encoding as described by a tokenizer.json. Immutable, cheap to copy and safe to share between threads.
class Tokenizer {
 public:
  static Tokenizer from_file(const std::filesystem::path& tokenizer_json);
  // One token for each byte, with ids 0 to 255, for models that come without a tokenizer.
  static Tokenizer bytes();

  // Special-token spellings are parsed. Adds no token of its own. Throws unless `text` is UTF-8.
  std::vector<TokenId> encode(std::string_view text) const;
  // The same, except that spellings in the literal ranges stay text. Added tokens that the file does not call special,
  // such as <think>, are parsed there too, as transformers does and as the model saw them in training.
  std::vector<TokenId> encode(const MarkedText& text) const;
  // Surrounds a raw prompt with what the file's post-processor adds, typically the beginning-of-text token.
  std::vector<TokenId> add_special_tokens(std::vector<TokenId> tokens) const;

  std::optional<TokenId> find(std::string_view spelling) const;
  // What a token adds to a text, which may be part of a character. Empty for an id that is not in use.
  std::string bytes_of(TokenId token) const;
  bool is_special(TokenId token) const;
  // One more than the largest id. A model's vocabulary may be padded beyond it.
  size_t size() const;

 private:
  friend class Detokenizer;
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts);
  std::shared_ptr<const Parts> parts_;
};

}  // namespace yoke

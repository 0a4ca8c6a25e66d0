// Reads a tokenizer.json, without giving its contents any meaning.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"

namespace yoke {

// Tables are indexed by id, so an absurd one must not get through.
inline constexpr TokenId kMaxTokenId = (1 << 22) - 1;

// One value of the file, with its path there for error messages. A null member counts as absent. Every accessor throws
// if the value is of another kind.
class Setting {
 public:
  Setting(std::shared_ptr<const SortedJson> value, std::string path);

  std::optional<Setting> find(std::string_view key) const;
  Setting operator[](std::string_view key) const;
  std::vector<Setting> items() const;

  std::string text() const;
  std::string character() const;
  bool flag() const;
  double number() const;
  TokenId whole_number() const;  // From 0 to kMaxTokenId.

  std::string type() const { return (*this)["type"].text(); }
  bool flag_or(std::string_view key, bool fallback) const;
  // The leaves of nested "Sequence" components, whose children are under `key`. Any other component is its own leaf.
  std::vector<Setting> steps(std::string_view key) const;

  const std::string& path() const { return path_; }
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  std::shared_ptr<const SortedJson> value_;
  std::string path_;
};

// The two large tables, which would take most of the loading time as a JSON tree.
struct BpeTables {
  std::vector<std::pair<std::string, TokenId>> vocab;
  std::vector<std::pair<std::string, std::string>> merges;
};

struct TokenizerFile {
  Setting root;  // Here, model.vocab and model.merges are empty.
  BpeTables tables;
};

// Errors do not name the file.
TokenizerFile parse_tokenizer_file(std::string_view text);

// `text` in quotes, escaped and cut to a length that suits a message.
std::string quote(std::string_view text);

}  // namespace yoke

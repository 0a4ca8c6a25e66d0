#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace yoke {

// Typed reading of one JSON object of a config file. A null counts as absent. A key that is absent and has no
// fallback, or that holds the wrong type, is an Error that names the file and the key.
class Config {
 public:
  static Config parse(std::string_view text, const std::string& source);

  bool has(std::string_view key) const;
  bool is_null(std::string_view key) const;  // Written, as null.
  bool has_section(std::string_view key) const;
  bool is_text(std::string_view key) const;
  bool is_flag(std::string_view key) const;
  std::vector<std::string> keys() const;

  // A whole number from `least` to 2^31 - 1, so that the product of two cannot overflow.
  size_t count(std::string_view key, std::optional<size_t> fallback = {}, size_t least = 1) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // A lone value is a list of one, and an absent key an empty list.
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  // An absent key gives an empty section.
  Config section(std::string_view key) const;

  // Throws an Error that shows the key's value, and then `expectation`.
  [[noreturn]] void refuse(std::string_view key, std::string_view expectation) const;

 private:
  Config(std::shared_ptr<const Json> object, std::string source, std::string prefix);
  const Json* find(std::string_view key) const;

  std::shared_ptr<const Json> object_;
  std::string source_, prefix_;
};

}  // namespace yoke

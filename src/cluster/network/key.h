#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace yoke {

// The secret that the machines of a cluster share.
class ClusterKey {
 public:
  static constexpr size_t kLeastCharacters = 32, kSignatureBytes = 32;

  ClusterKey() = default;
  // White space around `text` is no part of the key. `source` is for errors.
  ClusterKey(std::string_view text, std::string_view source);
  // An empty path means the default file, which is made if it does not exist.
  static ClusterKey from_file(std::filesystem::path path);

  // HMAC-SHA256 of `purpose`, a zero byte and `message`. With no message, this derives a key for that purpose.
  std::string sign(std::string_view purpose, std::string_view message = "") const;
  bool has_signed(std::string_view purpose, std::string_view message, std::string_view signature) const;

  const std::string& text() const { return text_; }
  const std::string& source() const { return source_; }

 private:
  std::string text_, source_;
};

// Twice as many hexadecimal digits, fit for secrets.
std::string random_hexadecimal(size_t bytes);

}  // namespace yoke

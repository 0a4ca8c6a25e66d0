#include "cluster/network/key.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;

// The file appears whole or not at all, and of two processes that start together, both end up with the first one's.
void make_key_file(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::string draft = fmt::format("{}.{}", path.string(), random_hexadecimal(4));
  const std::string text = random_hexadecimal(32) + '\n';
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool is_made = file.number() >= 0 && write(file.number(), text.data(), text.size()) == std::ssize(text) &&
                       fsync(file.number()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const std::string problem = is_made || errno == EEXIST ? "" : system_error_text();
  unlink(draft.c_str());
  if (!problem.empty()) fail("cannot make the key {}: {}; name another with --key-file", path.string(), problem);
  if (is_made) log("Made the cluster's key, {}. Every machine of the cluster needs a copy of one key.", path.string());
}

}  // namespace

ClusterKey::ClusterKey(std::string_view text, std::string_view source) : text_(trim_blanks(text)), source_(source) {
  const auto characters = static_cast<size_t>(std::ranges::count_if(text_, [](char c) { return (c & 0xC0) != 0x80; }));
  if (characters < kLeastCharacters) {
    fail("the key in {} has {} characters; expected at least {}, as `openssl rand -hex 32` prints", source, characters,
         kLeastCharacters);
  }
  std::erase(text_, '\r');  // A key of several lines is the same whatever their ends.
}

ClusterKey ClusterKey::from_file(fs::path path) {
  std::error_code ignored;
  if (path.empty()) {
    path = default_config_folder() / "key";
    if (!path.is_absolute()) fail("there is no home folder for the default key; name one with --key-file");
    if (!fs::exists(path, ignored)) make_key_file(path);
  }
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_character_file(status)) fail("{} is a device; expected a file that holds the key", path.string());
  return {read_text_file(path), path.string()};
}

std::string ClusterKey::sign(std::string_view purpose, std::string_view message) const {
  const std::string input = (std::string(purpose) + '\0').append(message);
  std::string signature(kSignatureBytes, '\0');
  if (text_.empty() ||
      HMAC(EVP_sha256(), text_.data(), static_cast<int>(text_.size()), reinterpret_cast<const uint8_t*>(input.data()),
           input.size(), reinterpret_cast<uint8_t*>(signature.data()), nullptr) == nullptr) {
    fail("cannot sign with the cluster's key");
  }
  return signature;
}

bool ClusterKey::has_signed(std::string_view purpose, std::string_view message, std::string_view signature) const {
  return signature.size() == kSignatureBytes &&
         CRYPTO_memcmp(sign(purpose, message).data(), signature.data(), kSignatureBytes) == 0;
}

std::string random_hexadecimal(size_t bytes) {
  std::vector<uint8_t> random(bytes);
  if (RAND_bytes(random.data(), static_cast<int>(bytes)) != 1) fail("the system gives no random numbers");
  std::string text;
  for (const uint8_t byte : random) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace yoke

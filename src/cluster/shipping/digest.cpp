#include "cluster/shipping/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

namespace yoke::shipping {

Digest sha256(std::string_view bytes) {
  Digest digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

std::string to_hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

}  // namespace yoke::shipping

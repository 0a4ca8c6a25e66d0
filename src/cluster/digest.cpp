#include "cluster/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <memory>

namespace yoke {

Digest sha256(std::initializer_list<std::string_view> pieces) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  Digest digest{};
  bool works = context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  for (const std::string_view piece : pieces) {
    works = works && EVP_DigestUpdate(context.get(), piece.data(), piece.size()) == 1;
  }
  if (!works || EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) fail("OpenSSL cannot compute SHA-256");
  return digest;
}

std::string to_hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

}  // namespace yoke

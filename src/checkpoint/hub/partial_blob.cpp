#include "checkpoint/hub/partial_blob.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "base/error.h"

namespace yoke::hub {

PartialBlob::PartialBlob(std::filesystem::path path, RemoteFile file)
    : path_(std::move(path)),
      file_(std::move(file)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)),
      digest_(nullptr, EVP_MD_CTX_free) {
  if (descriptor_.number() < 0) fail_to_write();
  const InputFile earlier(path_);
  if (earlier.size() > file_.size) {
    restart();
    return;
  }
  start_digest();
  std::vector<char> buffer(std::min<uint64_t>(earlier.size(), 1 << 20));
  while (size_ < earlier.size()) {
    const std::span piece(buffer.data(), std::min<uint64_t>(buffer.size(), earlier.size() - size_));
    earlier.read(size_, std::as_writable_bytes(piece));
    digest(piece);
    size_ += piece.size();
  }
}

void PartialBlob::append(std::span<const char> bytes) {
  digest(bytes);
  size_ += bytes.size();
  if (!write_all(descriptor_.number(), {bytes.data(), bytes.size()})) fail_to_write();
}

void PartialBlob::restart() {
  if (::ftruncate(descriptor_.number(), 0) != 0) fail_to_write();
  size_ = 0;
  start_digest();
}

std::string PartialBlob::finish_digest() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned length = 0;
  EVP_DigestFinal_ex(digest_.get(), bytes.data(), &length);
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + length, ""));
}

void PartialBlob::move_to(const std::filesystem::path& destination) {
  // A blob is trusted once it has its name, so its bytes must reach the disk before the name does.
  if (::fsync(descriptor_.number()) != 0 || ::rename(path_.c_str(), destination.c_str()) != 0) fail_to_write();
}

void PartialBlob::start_digest() {
  const bool is_git_object = file_.lfs_sha256.empty();
  digest_.reset(EVP_MD_CTX_new());
  if (!digest_ || EVP_DigestInit_ex(digest_.get(), is_git_object ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL offers no {}, so downloads cannot be checked", is_git_object ? "SHA-1" : "SHA-256");
  }
  if (is_git_object) digest(fmt::format("blob {}{}", file_.size, '\0'));
}

void PartialBlob::digest(std::span<const char> bytes) { EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size()); }

void PartialBlob::fail_to_write() const {
  fail("cannot write {}: {}; make room there or set HF_HUB_CACHE to another folder", path_.string(),
       system_error_text());
}

}  // namespace yoke::hub

#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/file.h"
#include "checkpoint/hub/listing.h"

namespace yoke::hub {

// The bytes of a file that have arrived so far, on disk and in a running digest. They outlast the process.
class PartialBlob {
 public:
  // Takes up what an earlier run left at `path`.
  PartialBlob(std::filesystem::path path, RemoteFile file);

  uint64_t size() const { return size_; }
  void append(std::span<const char> bytes);
  void restart();

  // Once all bytes are there: their digest, to compare with the file's hash(). Only restart() and move_to() may follow.
  std::string finish_digest();
  void move_to(const std::filesystem::path& destination);

 private:
  void start_digest();
  void digest(std::span<const char> bytes);
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  RemoteFile file_;
  Descriptor descriptor_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_;
  uint64_t size_ = 0;
};

}  // namespace yoke::hub

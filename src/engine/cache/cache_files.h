#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/file.h"

namespace yoke {

// SHA-256 of the pieces one after another, as 64 hexadecimal digits.
std::string hex_digest(std::initializer_list<std::string_view> pieces);

// The files of a cache folder, each a list of byte strings. A name is a digest and an extension; other files are left
// alone. Changes are made in order on a thread of their own, and one that fails is skipped; the first is logged.
//
// A file is "yokekv", a 16-bit version, a checksum of its name and the rest, and the list as base/wire.h writes it.
class CacheFiles {
 public:
  using Parts = std::vector<std::string>;
  struct Listed {
    std::string name;
    uint64_t bytes;
  };

  // Makes the folder, for its owner alone. Throws if that fails or if another process is using it.
  explicit CacheFiles(std::filesystem::path folder);
  CacheFiles(const CacheFiles&) = delete;
  CacheFiles& operator=(const CacheFiles&) = delete;
  ~CacheFiles();  // Finishes the changes.

  static uint64_t file_bytes(std::span<const std::string> parts);

  std::vector<Listed> list() const;  // The least recently written or touched first.
  // Nothing if it is missing, damaged or of another version.
  std::optional<Parts> read(const std::string& name) const;

  void write(const std::string& name, Parts parts);
  void touch(const std::string& name);
  void remove(const std::string& name);
  // Returns once every change is made, or else after `patience`.
  void wait(std::chrono::milliseconds patience = std::chrono::years(1));
  uint64_t unwritten_bytes() const;          // Not 0 until every change is made.
  std::vector<std::string> take_failures();  // The files that could not be written.

 private:
  struct Change {
    std::string name;
    uint64_t bytes;  // At least 1.
    std::function<void()> make;
  };

  void enqueue(Change change);
  void work();

  std::filesystem::path folder_;
  Descriptor lock_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Change> changes_;
  std::vector<std::string> failures_;
  uint64_t unwritten_bytes_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace yoke

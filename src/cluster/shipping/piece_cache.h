#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "cluster/digest.h"

namespace yoke::shipping {

// Files named by a hash, in a folder of bounded size from which those unused for longest go first. Threads and
// processes may share the folder: a file appears whole or not at all. Its contents are the caller's to check.
//
// A folder that cannot be written, or a full disk, only means that less is kept.
class PieceCache {
 public:
  struct Entry {
    Digest seal{};
    std::string payload;
  };

  // Makes room for `keys`, whose entries will take `bytes` in all. A `bound` of 0 is half of the disk's room.
  PieceCache(std::filesystem::path folder, uint64_t bound, std::set<Digest> keys, uint64_t bytes);
  PieceCache(const PieceCache&) = delete;
  PieceCache& operator=(const PieceCache&) = delete;
  ~PieceCache();

  // What an entry counts for against the bound.
  static uint64_t footprint(uint64_t payload_bytes);

  // Counts as a use.
  std::optional<Entry> load(const Digest& key) const;
  // False if there is no room. Entries of `keys` never displace each other: since they are read in a cycle, each would
  // be gone just before it was wanted.
  bool store(const Digest& key, const Digest& seal, std::string_view payload);

 private:
  struct File;

  std::filesystem::path path_of(const Digest& key) const;
  std::vector<File> list_files() const;
  void evict(std::vector<File> files, uint64_t bytes_for_keys);

  std::filesystem::path folder_;
  uint64_t bound_;
  std::set<Digest> keys_;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<bool> has_grown_ = false, has_failed_ = false;
};

}  // namespace yoke::shipping

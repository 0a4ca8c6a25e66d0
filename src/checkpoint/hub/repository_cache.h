// One model's part of the cache, in huggingface_hub's layout:
//
//   models--ORG--NAME/blobs/HASH             a file's contents; HASH.incomplete while they arrive
//                     snapshots/COMMIT/PATH  a relative link to a blob
//                     refs/REVISION          the commit that a branch or tag last named
//                     trees/COMMIT.json      the listing of a commit
//                     .no_exist/COMMIT/PATH  an empty file: the commit is known to lack PATH
//   .locks/models--ORG--NAME/HASH.lock       held by the process that downloads a blob
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "checkpoint/hub/listing.h"

namespace yoke::hub {

// Whether `path` is a file of this size, or a link to one.
bool has_size(const std::filesystem::path& path, uint64_t size);

class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache_folder, std::string_view repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash(); }
  std::filesystem::path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }

  // A missing or damaged record reads as none.
  std::optional<std::string> read_commit(std::string_view revision) const;
  std::optional<Listing> read_listing(std::string_view commit) const;
  bool is_marked_absent(std::string_view commit, std::string_view path) const;

  // Makes the folder of blobs, and tells backup programs that the cache can be fetched again.
  void create() const;
  void write_commit(std::string_view revision, std::string_view commit) const;
  void write_listing(std::string_view commit, const Listing& listing) const;
  void link(std::string_view commit, std::string_view path, const RemoteFile& file) const;

  // Holds a blob's lock until the descriptor closes. Calls `on_wait` before it waits for another holder.
  Descriptor lock(const RemoteFile& file, const std::function<void()>& on_wait) const;

 private:
  std::filesystem::path folder_, lock_folder_;
};

}  // namespace yoke::hub

// The files of one commit, as the hub sends them and as huggingface_hub caches them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace yoke::hub {

struct RemoteFile {
  uint64_t size = 0;
  std::string git_sha1;    // Of the git object, which for a large file is only a pointer.
  std::string lfs_sha256;  // Of the contents of a large file; empty for others.
  std::string xet_hash;    // May be empty. Kept for huggingface_hub, which downloads faster with it.

  // The digest of the contents, which names their blob in the cache.
  const std::string& hash() const { return lfs_sha256.empty() ? git_sha1 : lfs_sha256; }
  bool operator==(const RemoteFile&) const = default;
};

using Listing = std::map<std::string, RemoteFile, std::less<>>;  // By path.

// Adds the files of one page of the hub's answer. Returns false if the hub has hidden their hashes, as it does for a
// gated model. Like the next function, it throws an Error that names `source` for a malformed size or hash.
bool add_listing_page(std::string_view json, std::string_view source, Listing& listing);

Listing parse_cached_listing(std::string_view json, std::string_view source);
std::string format_cached_listing(const Listing& listing);

}  // namespace yoke::hub

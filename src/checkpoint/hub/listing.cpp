#include "checkpoint/hub/listing.h"

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/hub/names.h"

namespace yoke::hub {
namespace {

constexpr int kCacheFormat = 1;
constexpr uint64_t kMaxFileBytes = 1'000'000'000'000'000;

// Null if `object` has no such member, or is no object.
const SortedJson& member(const SortedJson& object, const char* key) {
  static const SortedJson kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string text_member(const SortedJson& object, const char* key) {
  const SortedJson& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

// Completes `file`, whose hashes are read already, with the size in `entry`.
RemoteFile checked(RemoteFile file, const SortedJson& entry, std::string_view path, std::string_view source) {
  const SortedJson& size = member(entry, "size");
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kMaxFileBytes) {
    fail("{} gives {:?} no plausible size in bytes", source, path);
  }
  file.size = size.get<uint64_t>();
  if (!is_sha1(file.git_sha1) || (!file.lfs_sha256.empty() && !is_sha256(file.lfs_sha256))) {
    fail("{} gives {:?} the hash {:?}; expected a SHA-1 or SHA-256 in hexadecimal", source, path,
         (is_sha1(file.git_sha1) ? file.lfs_sha256 : file.git_sha1).substr(0, 80));
  }
  if (!is_sha256(file.xet_hash)) file.xet_hash.clear();
  return file;
}

}  // namespace

bool add_listing_page(std::string_view json, std::string_view source, Listing& listing) {
  const SortedJson page = parse_sorted_json(json, source);
  if (!page.is_array()) fail("{} is a JSON {}; expected an array of files", source, page.type_name());
  for (const SortedJson& entry : page) {
    if (text_member(entry, "type") != "file") continue;
    const std::string path = text_member(entry, "path");
    const RemoteFile file{.git_sha1 = text_member(entry, "oid"),
                          .lfs_sha256 = text_member(member(entry, "lfs"), "oid"),
                          .xet_hash = text_member(entry, "xetHash")};
    if (file.hash().starts_with('*') || file.xet_hash.starts_with('*')) return false;
    listing[path] = checked(file, entry, path, source);
  }
  return true;
}

Listing parse_cached_listing(std::string_view json, std::string_view source) {
  const SortedJson cached = parse_sorted_json(json, source);
  const SortedJson& files = member(cached, "files");
  if (member(cached, "format_version") != kCacheFormat || !files.is_object()) {
    fail("{} is not a listing of format {}", source, kCacheFormat);
  }
  Listing listing;
  for (const auto& [path, entry] : files.items()) {
    const RemoteFile file{.git_sha1 = text_member(entry, "blob_id"),
                          .lfs_sha256 = text_member(entry, "lfs_sha256"),
                          .xet_hash = text_member(entry, "xet_hash")};
    listing[path] = checked(file, entry, path, source);
  }
  return listing;
}

std::string format_cached_listing(const Listing& listing) {
  SortedJson files = SortedJson::object();
  for (const auto& [path, file] : listing) {
    SortedJson& entry = files[path] = {{"size", file.size}, {"blob_id", file.git_sha1}};
    if (!file.lfs_sha256.empty()) entry.update({{"lfs_sha256", file.lfs_sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return SortedJson{{"format_version", kCacheFormat}, {"files", files}}.dump(1);
}

}  // namespace yoke::hub

#include "cluster/shipping/piece_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/file.h"
#include "base/log.h"
#include "base/platform.h"
#include "cluster/pipe.h"

namespace yoke::shipping {
namespace {

namespace fs = std::filesystem;

// A file is this mark, the seal and the payload. It is at FOLDER/ab/abcd..., and at abcd....XXXXXX while being written.
constexpr std::string_view kMark = "yoke piece 1\n";
constexpr size_t kHeaderBytes = kMark.size() + sizeof(Digest), kBlockBytes = 4096;
constexpr time_t kSecondsToAbandoned = 600;

std::optional<Digest> key_in_name(std::string_view name) {
  Digest key{};
  if (name.size() < 2 * key.size()) return std::nullopt;
  for (size_t i = 0; i < key.size(); ++i) {
    const char* end = name.data() + 2 * i + 2;
    if (std::from_chars(end - 2, end, key[i], 16).ptr != end) return std::nullopt;
  }
  return key;
}

uint64_t footprint_at(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : round_up(size, kBlockBytes);
}

// The kernel's own stamps move in ticks of milliseconds, within which the order of uses would be lost.
void mark_used(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

// Without fsync, which would leave the link idle. What a power cut tears fails its seal.
void write_atomically(const fs::path& path, std::string_view header, std::string_view payload) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail("{}", error.message());
  std::string temporary = path.string() + ".XXXXXX";
  const Descriptor file(::mkostemp(temporary.data(), O_CLOEXEC));
  if (file.number() < 0) fail("{}", system_error_text());
  if (write_all(file.number(), header) && write_all(file.number(), payload) &&
      ::rename(temporary.c_str(), path.c_str()) == 0) {
    return mark_used(path);
  }
  const std::string reason = system_error_text();
  ::unlink(temporary.c_str());
  fail("{}", reason);
}

}  // namespace

struct PieceCache::File {
  fs::path path;
  uint64_t bytes;
  bool is_wanted;
  std::pair<time_t, long> last_use;
};

PieceCache::PieceCache(fs::path folder, uint64_t bound, std::set<Digest> keys, uint64_t bytes)
    : folder_(std::move(folder)), bound_(bound), keys_(std::move(keys)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  std::vector<File> files = list_files();
  if (bound_ == 0) {
    const fs::space_info space = fs::space(folder_, error);
    uint64_t room = space.available;
    for (const File& file : files) room += file.bytes;
    bound_ = error ? UINT64_MAX : room / 2;
  }
  evict(std::move(files), bytes);
}

// Others who share the folder did not count on our entries, nor we on theirs.
PieceCache::~PieceCache() {
  if (has_grown_) evict(list_files(), 0);
}

uint64_t PieceCache::footprint(uint64_t payload_bytes) { return round_up(kHeaderBytes + payload_bytes, kBlockBytes); }

fs::path PieceCache::path_of(const Digest& key) const {
  const std::string name = to_hex(key);
  return folder_ / name.substr(0, 2) / name;
}

// Also clears away what killed writers left.
std::vector<PieceCache::File> PieceCache::list_files() const {
  std::vector<File> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder_, fs::directory_options::skip_permission_denied, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::optional<Digest> key = key_in_name(path.filename().string());
    struct stat status{};
    if (!key || ::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const timespec modified = times_of(status).modified;
    if (!path.has_extension()) {
      files.push_back(
          {path, round_up(status.st_size, kBlockBytes), keys_.contains(*key), {modified.tv_sec, modified.tv_nsec}});
    } else if (modified.tv_sec + kSecondsToAbandoned < std::time(nullptr)) {
      ::unlink(path.c_str());
    }
  }
  return files;
}

void PieceCache::evict(std::vector<File> files, uint64_t bytes_for_keys) {
  std::ranges::sort(files, {}, [](const File& file) { return std::pair(file.is_wanted, file.last_use); });
  uint64_t wanted = 0, others = 0;
  for (const File& file : files) (file.is_wanted ? wanted : others) += file.bytes;
  for (const File& file : files) {
    if (others + std::max(wanted, file.is_wanted ? 0 : bytes_for_keys) <= bound_) break;
    ::unlink(file.path.c_str());
    (file.is_wanted ? wanted : others) -= file.bytes;
  }
  used_ = wanted + others;
}

std::optional<PieceCache::Entry> PieceCache::load(const Digest& key) const {
  constexpr uint64_t kLargestEntry = 1 << 28;
  const fs::path path = path_of(key);
  if (::access(path.c_str(), R_OK) != 0) return std::nullopt;
  try {
    const InputFile file(path);
    if (file.size() < kHeaderBytes || file.size() > kLargestEntry) return std::nullopt;
    std::string mark(kMark.size(), '\0');
    Entry entry{.payload = std::string(file.size() - kHeaderBytes, '\0')};
    file.read(0, std::as_writable_bytes(std::span(mark)));
    if (mark != kMark) return std::nullopt;
    file.read(kMark.size(), std::as_writable_bytes(std::span(entry.seal)));
    file.read(kHeaderBytes, std::as_writable_bytes(std::span(entry.payload)));
    mark_used(path);
    return entry;
  } catch (const Error&) {
    return std::nullopt;  // Evicted just now, or on a bad sector.
  }
}

bool PieceCache::store(const Digest& key, const Digest& seal, std::string_view payload) {
  if (has_failed_) return false;
  const fs::path path = path_of(key);
  const uint64_t size = footprint(payload.size()), growth = size - std::min(size, footprint_at(path));
  if ((used_ += growth) > bound_ && growth != 0) {
    used_ -= growth;
    return false;
  }
  try {
    write_atomically(path, std::string(kMark) + to_wire(seal), payload);
  } catch (const Error& error) {
    if (!has_failed_.exchange(true)) log("Cannot keep weights in {}: {}", folder_.string(), error.what());
    return false;
  }
  has_grown_ = true;
  return true;
}

}  // namespace yoke::shipping

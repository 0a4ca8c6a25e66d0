#include "checkpoint/hub/repository_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/ascii.h"
#include "base/error.h"
#include "checkpoint/hub/names.h"

namespace yoke::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string_view repository) {
  const size_t slash = repository.find('/');
  return fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
}

void write_whole(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  OutputFile file(path);
  file.write(text);
  file.commit();
}

bool is_file_at(const Descriptor& descriptor, const fs::path& path) {
  struct stat opened{}, named{};
  return ::fstat(descriptor.number(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

RepositoryCache::RepositoryCache(const fs::path& cache_folder, std::string_view repository)
    : folder_(fs::absolute(cache_folder) / folder_name(repository)),
      lock_folder_(folder_.parent_path() / ".locks" / folder_.filename()) {}

std::optional<std::string> RepositoryCache::read_commit(std::string_view revision) const {
  if (is_sha1(revision)) return std::string(revision);
  try {
    const std::string commit(trim_blanks(read_file(folder_ / "refs" / revision)));
    return is_sha1(commit) ? std::optional(commit) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Listing> RepositoryCache::read_listing(std::string_view commit) const {
  const fs::path path = folder_ / "trees" / fmt::format("{}.json", commit);
  try {
    return parse_cached_listing(read_file(path), path.string());
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool RepositoryCache::is_marked_absent(std::string_view commit, std::string_view path) const {
  return has_size(folder_ / ".no_exist" / commit / path, 0);
}

void RepositoryCache::create() const {
  fs::create_directories(folder_ / "blobs");
  const fs::path tag = folder_.parent_path() / "CACHEDIR.TAG";
  if (!fs::exists(tag)) write_whole(tag, "Signature: 8a477f597d28d172789f06886806bc55\n");
}

void RepositoryCache::write_commit(std::string_view revision, std::string_view commit) const {
  if (read_commit(revision) != commit) write_whole(folder_ / "refs" / revision, commit);
}

void RepositoryCache::write_listing(std::string_view commit, const Listing& listing) const {
  write_whole(folder_ / "trees" / fmt::format("{}.json", commit), format_cached_listing(listing));
}

void RepositoryCache::link(std::string_view commit, std::string_view path, const RemoteFile& file) const {
  const fs::path link = snapshot(commit) / path;
  if (has_size(link, file.size)) return;
  fs::create_directories(link.parent_path());
  fs::remove(link);
  std::error_code error;
  fs::create_symlink(blob(file).lexically_relative(link.parent_path()), link, error);
  if (!error) return;
  // Some file systems have no links, such as the exFAT of external disks. There the snapshot holds the contents.
  fs::rename(blob(file), link);
}

Descriptor RepositoryCache::lock(const RemoteFile& file, const std::function<void()>& on_wait) const {
  fs::create_directories(lock_folder_);
  const fs::path path = lock_folder_ / (file.hash() + ".lock");
  while (true) {
    Descriptor descriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    int result = descriptor.number() < 0 ? -1 : ::flock(descriptor.number(), LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
      on_wait();
      result = ::flock(descriptor.number(), LOCK_EX);
    }
    if (result != 0 && errno != EINTR) {
      fail("cannot lock {}: {}; set HF_HUB_CACHE to a folder that you can write, on a file system with locks",
           path.string(), system_error_text());
    }
    // Python's locks may be deleted on release, and the lock of a deleted file keeps nobody out.
    if (result == 0 && is_file_at(descriptor, path)) return descriptor;
  }
}

}  // namespace yoke::hub

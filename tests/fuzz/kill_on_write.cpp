// A library to preload. It kills its process at change number $KILL_AT_CHANGE to the files under $KILL_IN_FOLDER:
// halfway through a write, or just before a file gets its name.
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

bool is_fatal(const std::string& path) {
  static std::atomic<long> changes = 0;
  const char *folder = std::getenv("KILL_IN_FOLDER"), *fatal = std::getenv("KILL_AT_CHANGE");
  if (folder == nullptr || fatal == nullptr || !path.starts_with(folder)) return false;
  return ++changes == std::strtol(fatal, nullptr, 10);
}

template <class... Offset>
ssize_t write_or_die(const char* name, int descriptor, const void* data, size_t size, Offset... offset) {
  std::error_code ignored;
  const bool dies = is_fatal(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored));
  const auto real = reinterpret_cast<ssize_t (*)(int, const void*, size_t, Offset...)>(dlsym(RTLD_NEXT, name));
  const ssize_t written = real(descriptor, data, dies ? size / 2 : size, offset...);
  if (dies) std::raise(SIGKILL);
  return written;
}

int name_or_die(const char* name, const char* from, const char* to) {
  if (is_fatal(to)) std::raise(SIGKILL);
  return reinterpret_cast<int (*)(const char*, const char*)>(dlsym(RTLD_NEXT, name))(from, to);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
ssize_t write(int descriptor, const void* data, size_t size) { return write_or_die("write", descriptor, data, size); }
ssize_t pwrite(int descriptor, const void* data, size_t size, off_t offset) {
  return write_or_die("pwrite", descriptor, data, size, offset);
}
int rename(const char* from, const char* to) noexcept { return name_or_die("rename", from, to); }
int link(const char* from, const char* to) noexcept { return name_or_die("link", from, to); }
int symlink(const char* from, const char* to) noexcept { return name_or_die("symlink", from, to); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

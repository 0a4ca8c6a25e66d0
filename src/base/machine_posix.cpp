#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <thread>

#include "base/platform.h"

namespace yoke {

Processors available_processors() {
  const size_t count = std::max(std::thread::hardware_concurrency(), 1U);
  Processors processors{std::vector<int>(count), count};
  std::iota(processors.ids.begin(), processors.ids.end(), 0);
  return processors;
}

void pin_current_thread(int /*processor*/) {}

bool has_arm_dot_product() { return false; }

uint64_t memory_limit() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<uint64_t>(usage.ru_maxrss) * 1024;
}

uint64_t resident_bytes() { return peak_resident_bytes(); }

// Finds it as the shell did.
std::filesystem::path current_executable() {
  const std::filesystem::path name = command_line().at(0);
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(name.has_parent_path() || search_path == nullptr ? "" : search_path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((folder / name).c_str(), X_OK) == 0) return canonical(folder / name);
  }
  return canonical(name);
}

std::string machine_id() { return host_name(); }

FileTimes times_of(const struct stat& status) { return {status.st_mtim, status.st_ctim}; }

}  // namespace yoke

#include <fcntl.h>
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <set>
#include <string>

#include "base/platform.h"
#include "base/range.h"

namespace yoke {
namespace {

// Siblings share the first entry of their list.
int first_sibling(int processor) {
  int sibling = 0;
  std::ifstream list("/sys/devices/system/cpu/cpu" + std::to_string(processor) + "/topology/thread_siblings_list");
  return list >> sibling ? sibling : processor;
}

// The folders whose limits apply to this process: its control groups and their ancestors, in both versions.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> folders;
  std::ifstream list("/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(list, id, ':') && std::getline(list, controllers, ':') && std::getline(list, group);) {
    folders.push_back(std::filesystem::path("/sys/fs/cgroup") / controllers);
    for (const auto& part : std::filesystem::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

Processors available_processors() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  Processors processors;
  std::vector<int> siblings;
  std::set<int> cores;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (CPU_ISSET(id, &allowed)) (cores.insert(first_sibling(id)).second ? processors.ids : siblings).push_back(id);
  }
  // Beginning where the scheduler put us keeps two small runs from pinning themselves to the same cores.
  std::ranges::rotate(processors.ids, std::ranges::find(processors.ids, sched_getcpu()));
  processors.ids.insert(processors.ids.end(), siblings.begin(), siblings.end());

  processors.useful_threads = cores.size();
  for (const std::filesystem::path& group : control_groups()) {
    int64_t quota = 0, period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0)
      processors.useful_threads = std::min(processors.useful_threads, divide_up(quota, period));
  }
  processors.useful_threads = std::max<size_t>(processors.useful_threads, 1);
  return processors;
}

void pin_current_thread(int processor) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(processor, &only);
  sched_setaffinity(0, sizeof only, &only);
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

uint64_t memory_limit() {
  auto least = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const std::filesystem::path& group : control_groups()) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / name) >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

uint64_t peak_resident_bytes() {
  // getrusage would include the peak of the process that forked this one.
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

uint64_t resident_bytes() {
  static const int kFigures = ::open("/proc/self/statm", O_RDONLY | O_CLOEXEC);  // In pages: all, resident, and more.
  std::array<char, 128> text{};
  const char* second = ::pread(kFigures, text.data(), text.size() - 1, 0) > 0 ? std::strchr(text.data(), ' ') : nullptr;
  return second != nullptr ? std::strtoull(second, nullptr, 10) * sysconf(_SC_PAGESIZE) : peak_resident_bytes();
}

std::filesystem::path current_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string machine_id() {
  std::string id;
  return std::ifstream("/proc/sys/kernel/random/boot_id") >> id ? id : host_name();
}

FileTimes times_of(const struct stat& status) { return {status.st_mtim, status.st_ctim}; }

}  // namespace yoke

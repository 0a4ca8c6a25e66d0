#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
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

void prefer_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

std::filesystem::path current_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

std::string machine_id() {
  std::string id;
  return std::ifstream("/proc/sys/kernel/random/boot_id") >> id ? id : host_name();
}

uint64_t locked_memory_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX : limit.rlim_cur;
}

std::vector<std::string> rdma_device_names() {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    names.insert(entry.path().filename().string());
  }
  return {names.begin(), names.end()};
}

int open_nameless_file(const std::filesystem::path& folder) {
  return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
}

bool give_file_a_name(int descriptor, const std::filesystem::path& path) {
  const std::string self = "/proc/self/fd/" + std::to_string(descriptor);
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void die_with_parent_thread() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace yoke

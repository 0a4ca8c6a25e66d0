#include <mach-o/dyld.h>
#include <pthread/qos.h>
#include <sys/resource.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/platform.h"

namespace yoke {
namespace {

// Zeros if the system has no such setting.
template <class Value>
Value setting(const char* name) {
  Value value{};
  size_t bytes = sizeof value;
  sysctlbyname(name, &value, &bytes, nullptr, 0);
  return value;
}

}  // namespace

Processors available_processors() {
  // A thread on an efficiency core would hold all the others up at each barrier.
  const int all = std::max(setting<int>("hw.logicalcpu"), 1), fast = setting<int>("hw.perflevel0.physicalcpu");
  Processors processors{std::vector<int>(all), static_cast<size_t>(fast > 0 ? fast : all)};
  std::iota(processors.ids.begin(), processors.ids.end(), 0);
  return processors;
}

// Apple silicon pins nothing, but gives its performance cores to threads of this class.
void pin_current_thread(int /*processor*/) { pthread_set_qos_class_self_np(QOS_CLASS_USER_INTERACTIVE, 0); }

bool has_arm_dot_product() { return true; }  // Since the M1.

uint64_t memory_limit() { return setting<uint64_t>("hw.memsize"); }

uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;  // Bytes here, where other systems give KiB.
}

uint64_t resident_bytes() { return peak_resident_bytes(); }

std::filesystem::path current_executable() {
  std::array<char, 4096> path{};
  uint32_t bytes = path.size();
  _NSGetExecutablePath(path.data(), &bytes);
  return std::filesystem::canonical(path.data());
}

std::string machine_id() {
  const std::string id = setting<std::array<char, 64>>("kern.bootsessionuuid").data();
  return id.empty() ? host_name() : id;
}

FileTimes times_of(const struct stat& status) { return {status.st_mtimespec, status.st_ctimespec}; }

}  // namespace yoke

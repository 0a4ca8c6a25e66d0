#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <string>

#include "base/platform.h"

namespace yoke {

void starve_thread(pthread_t thread) {
  const sched_param no_priority{};
  pthread_setschedparam(thread, SCHED_IDLE, &no_priority);
}

void prefer_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

std::vector<std::string> command_line() {
  std::ifstream line("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  return words;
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

bool can_die_with_parent_thread() { return true; }
void die_with_parent_thread() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace yoke

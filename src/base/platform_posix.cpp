#include <pthread.h>
#include <sched.h>

#include "base/platform.h"

namespace yoke {
namespace {

char** arguments = nullptr;

// The loaders of macOS, the BSDs and glibc pass main's arguments to constructors too.
[[gnu::constructor]] void note_arguments(int /*count*/, char** values) { arguments = values; }

}  // namespace

void starve_thread(pthread_t thread) {
  const sched_param lowest{.sched_priority = sched_get_priority_min(SCHED_OTHER)};
  pthread_setschedparam(thread, SCHED_OTHER, &lowest);
}

void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}

std::vector<std::string> command_line() {
  std::vector<std::string> words;
  for (char* const* word = arguments; *word != nullptr; ++word) words.emplace_back(*word);
  return words;
}

std::vector<std::string> rdma_device_names() { return {}; }

int open_nameless_file(const std::filesystem::path& /*folder*/) { return -1; }
bool give_file_a_name(int /*descriptor*/, const std::filesystem::path& /*path*/) { return false; }

bool can_die_with_parent_thread() { return false; }
void die_with_parent_thread() {}

}  // namespace yoke

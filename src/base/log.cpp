#include "base/log.h"

#include <atomic>
#include <cstdio>
#include <string>

namespace yoke {
namespace {
std::atomic<bool> logs_are_quiet = false;
}

void set_quiet(bool quiet) { logs_are_quiet = quiet; }

bool is_quiet() { return logs_are_quiet; }

void log_line(std::string_view line) {
  if (is_quiet()) return;
  const std::string whole = std::string(line) + '\n';  // One write, so that lines of several threads do not mix.
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

}  // namespace yoke

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>

#include "base/error.h"
#include "comm/process_watch.h"

namespace yoke {

ProcessWatch::ProcessWatch(int process) : process_(process) {
  const std::string path = fmt::format("/proc/{}/stat", process_);
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0 && errno != ENOENT && errno != ESRCH) {
    fail("cannot open {} to watch a rank: {}; try --transport tcp", path, system_error_text());
  }
  status_ = Descriptor(number);
}

bool ProcessWatch::has_ended() const {
  std::array<char, 128> buffer{};
  const ssize_t length = pread(status_.number(), buffer.data(), buffer.size(), 0);
  if (length < 0) return status_.number() < 0 || errno == ESRCH;
  // The line begins "ID (NAME) STATE", and the name may itself hold brackets.
  const std::string_view line(buffer.data(), static_cast<size_t>(length));
  const size_t name_end = line.rfind(')');
  return name_end != std::string_view::npos && line.substr(name_end).starts_with(") Z");
}

}  // namespace yoke

// Messages for the user, on standard error. Results go to standard output and never through here.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace yoke {

// Silences log() and progress bars.
void set_quiet(bool quiet);
bool is_quiet();

void log_line(std::string_view line);

template <class... Args>
void log(fmt::format_string<Args...> message, Args&&... args) {
  log_line(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace yoke

#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace yoke {

// A failure to report to the user. Its message names what was found, what was expected and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The caller asked for something malformed, as opposed to something that went wrong.
class UsageError : public Error {
 public:
  using Error::Error;
};

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace yoke

#include "cluster/pipe.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/descriptors.h"
#include "base/error.h"

namespace yoke {

Pipe::Pipe() {
  std::tie(reader, writer) = open_pipe();
  if (reader.number() < 0) fail("cannot make a pipe: {}", system_error_text());
}

std::string read_some(int descriptor) {
  std::string bytes(16384, '\0');
  ssize_t count = 0;
  while ((count = ::read(descriptor, bytes.data(), bytes.size())) < 0 && errno == EINTR) {
  }
  bytes.resize(std::max<ssize_t>(count, 0));
  return bytes;
}

}  // namespace yoke

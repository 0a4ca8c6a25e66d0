// Blocking reads and writes of pipes, sockets and files.
#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace yoke {

struct Pipe {
  Pipe();

  Descriptor reader, writer;
};

// These give false, or nothing, on an error or once the other end has gone.
bool write_all(int descriptor, std::string_view bytes);
std::string read_some(int descriptor);

}  // namespace yoke

#pragma once

#include <string>

#include "base/file.h"

namespace yoke {

struct Pipe {
  Pipe();

  Descriptor reader, writer;
};

// Gives nothing on an error, or once the other end has gone.
std::string read_some(int descriptor);

}  // namespace yoke

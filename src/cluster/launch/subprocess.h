#pragma once

#include <sys/types.h>

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace yoke::launch {

struct Pipe {
  Pipe();

  Descriptor reader, writer;
};

// These give false, or nothing, once the other end has gone.
bool write_all(int descriptor, std::string_view bytes);
std::string read_some(int descriptor);

// A program from the PATH, which leaves Ctrl-C to its parent. It is killed when this object goes. Safe from any thread.
class Subprocess {
 public:
  enum class Orphaned : uint8_t { lives, dies };

  // `streams` become its descriptors 0, 1, 2 and so on.
  Subprocess(std::vector<std::string> command, const std::vector<int>& streams, Orphaned orphaned);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  void signal(int number);
  // As a shell gives it: 128 plus the number of a signal that ended it. Nothing while it runs.
  std::optional<int> status();
  int wait();

 private:
  pid_t id_;
  std::mutex mutex_;
  std::optional<int> status_;  // Once it is set, the id may be another process's.
};

}  // namespace yoke::launch

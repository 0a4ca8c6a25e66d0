#pragma once

#include <sys/types.h>

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "base/file.h"

namespace yoke {

// A program with a socket as its standard input. It is killed when this object goes, and also, however that happens,
// when the thread that started it ends.
class ChildProcess {
 public:
  ChildProcess(const std::filesystem::path& program, std::vector<std::string> arguments, Descriptor socket);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t id() const { return id_; }
  // Safe from any thread.
  void kill();
  // Waits for the end, and says how it came, such as "was killed by signal 9 (Killed)".
  std::string wait();
  // After wait(): as a shell gives it, with 128 added to the number of a signal.
  int exit_status() const { return exit_status_; }

 private:
  pid_t id_;
  int exit_status_ = 0;
  std::mutex mutex_;
  bool reaped_ = false;  // From then on the id may be another process's.
};

}  // namespace yoke

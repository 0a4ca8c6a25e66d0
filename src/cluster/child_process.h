#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace yoke {

// A program, by its path or from the PATH. It is killed when this object goes. Safe from any thread.
class ChildProcess {
 public:
  static constexpr int kCouldNotStart = 127;

  // What becomes of it when the thread that started it (on macOS, the process) ends, however that happens.
  enum class Orphaned : uint8_t { lives, dies };

  // `streams` become its descriptors 0, 1, 2 and so on.
  ChildProcess(std::vector<std::string> command, const std::vector<int>& streams, Orphaned orphaned);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t id() const { return id_; }
  void signal(int number);
  // As a shell gives it: 128 plus the number of a signal that ended it. Nothing while it runs.
  std::optional<int> status();
  int wait();

 private:
  struct Guard;

  pid_t id_;
  std::mutex mutex_;
  std::optional<int> status_;     // Once it is set, the id may be another process's.
  std::unique_ptr<Guard> guard_;  // Until then, where the system cannot kill orphans itself.
};

// Such as "was killed by signal 9 (Killed)".
std::string describe_status(int status);

}  // namespace yoke

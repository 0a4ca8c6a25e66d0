#include "cluster/child_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/platform.h"

namespace yoke {
namespace {

constexpr int kCouldNotStart = 127;

// Between fork and exec, where only async-signal-safe calls are allowed.
[[noreturn]] void become(const char* program, char* const* arguments, int socket, pid_t parent) {
  die_with_parent_thread();
  if (getppid() != parent) _exit(kCouldNotStart);
  // Ctrl-C reaches the whole process group, and what it means is for the head to decide.
  std::signal(SIGINT, SIG_IGN);
  dup2(socket, STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Standard output holds the head's results and nothing else.
  execv(program, arguments);
  _exit(kCouldNotStart);
}

pid_t start(const std::filesystem::path& program, std::vector<std::string>& arguments, int socket) {
  arguments.insert(arguments.begin(), program.string());
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  const pid_t parent = getpid(), child = fork();
  if (child == 0) become(program.c_str(), pointers.data(), socket, parent);
  if (child < 0) fail("cannot start {}: {}", program.string(), system_error_text());
  return child;
}

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program, std::vector<std::string> arguments, Descriptor socket)
    : id_(start(program, arguments, socket.number())) {}

ChildProcess::~ChildProcess() {
  kill();
  if (!reaped_) waitpid(id_, nullptr, 0);
}

void ChildProcess::kill() {
  const std::scoped_lock lock(mutex_);
  if (!reaped_) ::kill(id_, SIGKILL);
}

std::string ChildProcess::wait() {
  siginfo_t end{};
  while (waitid(P_PID, id_, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  const std::scoped_lock lock(mutex_);
  waitpid(id_, nullptr, WNOHANG);
  reaped_ = true;
  exit_status_ = end.si_status;
  if (end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED) {
    exit_status_ += 128;
    return fmt::format("was killed by signal {} ({})", end.si_status, strsignal(end.si_status));
  }
  return end.si_status == kCouldNotStart ? "could not be started" : fmt::format("exited with status {}", end.si_status);
}

}  // namespace yoke

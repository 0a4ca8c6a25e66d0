#include "cluster/child_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/platform.h"
#include "cluster/pipe.h"

namespace yoke {
namespace {

constexpr int kFirstSignalStatus = 128;

}  // namespace

// A shell that kills the child once a pipe that only this process holds open has closed.
struct ChildProcess::Guard {
  explicit Guard(pid_t child)
      : shell({"/bin/sh", "-c", fmt::format("read -r line; kill -KILL {} 2>&-", child)}, {lifeline.reader.number()},
              Orphaned::lives) {}

  Pipe lifeline;
  ChildProcess shell;  // Goes first, so that closing the pipe on purpose kills nothing.
};

ChildProcess::ChildProcess(std::vector<std::string> command, const std::vector<int>& streams, Orphaned orphaned) {
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  const int stream_count = static_cast<int>(streams.size());
  std::vector<Descriptor> sources;  // Out of the way of their destinations.
  sources.reserve(streams.size());
  for (const int stream : streams) sources.emplace_back(::fcntl(stream, F_DUPFD_CLOEXEC, stream_count));
  const std::string complaint = fmt::format("cannot run {}; is it installed, and on the PATH?\n", command[0]);

  const pid_t parent = ::getpid();
  id_ = ::fork();
  if (id_ < 0) fail("cannot start {}: {}", command[0], system_error_text());
  if (id_ != 0) {
    try {
      if (orphaned == Orphaned::dies && !can_die_with_parent_thread()) guard_ = std::make_unique<Guard>(id_);
    } catch (const Error&) {
      signal(SIGKILL);
      wait();
      throw;
    }
    return;
  }

  // Between fork and exec, nothing may allocate or lock.
  if (orphaned == Orphaned::dies) {
    die_with_parent_thread();
    if (::getppid() != parent) ::_exit(kCouldNotStart);
  }
  // Ctrl-C reaches the whole process group, and what it means is for the parent to decide.
  std::signal(SIGINT, SIG_IGN);
  for (int i = 0; i < stream_count; ++i) ::dup2(sources[i].number(), i);
  ::execvp(words[0], words.data());
  write_all(STDERR_FILENO, complaint);
  ::_exit(kCouldNotStart);
}

ChildProcess::~ChildProcess() {
  signal(SIGKILL);
  wait();
}

void ChildProcess::signal(int number) {
  const std::scoped_lock lock(mutex_);
  if (!status_) ::kill(id_, number);
}

std::optional<int> ChildProcess::status() {
  const std::scoped_lock lock(mutex_);
  int end = 0;
  if (const pid_t reaped = status_ ? 0 : ::waitpid(id_, &end, WNOHANG); reaped != 0) {
    status_ = reaped < 0 ? 1 : WIFSIGNALED(end) ? kFirstSignalStatus + WTERMSIG(end) : WEXITSTATUS(end);
    guard_.reset();
  }
  return status_;
}

int ChildProcess::wait() {
  while (true) {
    if (const std::optional<int> end = status()) return *end;
    siginfo_t ignored{};
    ::waitid(P_PID, id_, &ignored, WEXITED | WNOWAIT);
  }
}

std::string describe_status(int status) {
  const int signal = status - kFirstSignalStatus;
  if (signal > 0 && signal < NSIG) return fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal));
  return status == ChildProcess::kCouldNotStart ? "could not be started" : fmt::format("exited with status {}", status);
}

}  // namespace yoke

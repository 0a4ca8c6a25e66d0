#include "cluster/launch/subprocess.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "base/platform.h"

namespace yoke::launch {
namespace {

constexpr int kCouldNotStart = 127, kFirstSignalStatus = 128;

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", system_error_text());
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == ENOTSOCK) count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::string read_some(int descriptor) {
  std::string bytes(16384, '\0');
  ssize_t count = 0;
  while ((count = ::read(descriptor, bytes.data(), bytes.size())) < 0 && errno == EINTR) {
  }
  bytes.resize(std::max<ssize_t>(count, 0));
  return bytes;
}

Subprocess::Subprocess(std::vector<std::string> command, const std::vector<int>& streams, Orphaned orphaned) {
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  const int stream_count = static_cast<int>(streams.size());
  std::vector<Descriptor> sources;  // Out of the way of their destinations.
  sources.reserve(streams.size());
  for (const int stream : streams) sources.emplace_back(::fcntl(stream, F_DUPFD_CLOEXEC, stream_count));
  const std::string complaint = fmt::format("cannot run {}; is it installed, and on the PATH?\n", command[0]);

  id_ = ::fork();
  if (id_ < 0) fail("cannot start {}: {}", command[0], system_error_text());
  if (id_ != 0) return;
  if (orphaned == Orphaned::dies) die_with_parent_thread();
  std::signal(SIGINT, SIG_IGN);
  for (int i = 0; i < stream_count; ++i) ::dup2(sources[i].number(), i);
  ::execvp(words[0], words.data());
  write_all(STDERR_FILENO, complaint);
  ::_exit(kCouldNotStart);
}

Subprocess::~Subprocess() {
  signal(SIGKILL);
  wait();
}

void Subprocess::signal(int number) {
  const std::scoped_lock lock(mutex_);
  if (!status_) ::kill(id_, number);
}

std::optional<int> Subprocess::status() {
  const std::scoped_lock lock(mutex_);
  int end = 0;
  if (const pid_t reaped = status_ ? 0 : ::waitpid(id_, &end, WNOHANG); reaped != 0) {
    status_ = reaped < 0 ? 1 : WIFSIGNALED(end) ? kFirstSignalStatus + WTERMSIG(end) : WEXITSTATUS(end);
  }
  return status_;
}

int Subprocess::wait() {
  while (true) {
    if (const std::optional<int> end = status()) return *end;
    siginfo_t ignored{};
    ::waitid(P_PID, id_, &ignored, WEXITED | WNOWAIT);
  }
}

}  // namespace yoke::launch

#include "cluster/launch/session.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/platform.h"
#include "cluster/channel.h"
#include "cluster/pipe.h"

namespace yoke::launch {
namespace {

using namespace std::chrono_literals;

constexpr int kSshFailure = 255;
constexpr int kPollMilliseconds = 250;

// One word for sh, bash, zsh, fish and csh alike. They differ over what these three characters do inside quotes.
std::string shell_word(std::string_view word) {
  std::string text = "'";
  for (const char c : word)
    text += c == '\'' || c == '\\' || c == '!' ? std::string("'\\") + c + '\'' : std::string(1, c);
  return text + '\'';
}

std::vector<std::string> ssh_command(const std::string& target, const std::string& program) {
  const std::string script = program.empty() ? R"(test -x "$0" || exec yoke launch --agent; exec "$0" launch --agent)"
                                             : R"(exec "$0" launch --agent)";
  const std::string path = program.empty() ? current_executable().string() : program;
  // Several logins start at once, so none may ask questions.
  return {"ssh",
          "-T",
          "-oBatchMode=yes",
          "-oConnectTimeout=20",
          "-oServerAliveInterval=15",
          "--",
          target,
          fmt::format("exec sh -c {} {}", shell_word(script), shell_word(path))};
}

// Takes the first whole line out of `pending`.
std::optional<std::string> next_line(std::string& pending) {
  constexpr size_t kLongestLine = 1 << 20;
  const size_t end = pending.find('\n');
  if (end == std::string::npos && pending.size() < kLongestLine) return std::nullopt;
  std::string line = pending.substr(0, end);
  pending.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

std::optional<uint16_t> port_announced_in(std::string_view line) {
  uint16_t port = 0;
  if (!line.starts_with("listening on ")) return std::nullopt;
  std::from_chars(line.data() + line.rfind(':') + 1, line.data() + line.size(), port);
  return port;
}

}  // namespace

Session::Session(std::string label, const std::string& ssh_target, const std::string& program)
    : label_(std::move(label)), is_remote_(!ssh_target.empty()) {
  std::signal(SIGCHLD, SIG_DFL);  // If whoever started us ignores it, exit statuses are thrown away.
  Descriptor input;
  // Unlike a pipe, a socket can be written to without the risk of SIGPIPE.
  std::tie(input_, input) = Channel::make_socket_pair();
  Pipe output, log;
  const std::vector<std::string> local = {current_executable().string(), "launch", "--agent"};
  process_.emplace(is_remote_ ? ssh_command(ssh_target, program) : local,
                   std::vector{input.number(), output.writer.number(), log.writer.number()},
                   is_remote_ ? ChildProcess::Orphaned::dies : ChildProcess::Orphaned::lives);
  output_ = std::move(output.reader);
  log_ = std::move(log.reader);
  relay_thread_ = std::thread([this] { relay(); });
}

Session::~Session() {
  end();
  for (const auto deadline = Clock::now() + 4s; !status() && Clock::now() < deadline;) std::this_thread::sleep_for(5ms);
  process_->signal(SIGKILL);
  relay_thread_.join();
  if (input_thread_.joinable()) input_thread_.join();
}

void Session::end() {
  ::shutdown(input_.number(), SHUT_RDWR);
  // An ssh that is still logging in would not notice.
  if (const std::scoped_lock lock(mutex_); !machine_) process_->signal(SIGKILL);
}

std::optional<int> Session::status() {
  const std::scoped_lock lock(mutex_);
  return status_;
}

std::optional<Machine> Session::machine() {
  const std::scoped_lock lock(mutex_);
  if (!machine_) require_running();
  return machine_;
}

std::optional<uint16_t> Session::node_port() {
  const std::scoped_lock lock(mutex_);
  require_running();
  return port_;
}

void Session::require_running() const {
  if (!fault_.empty()) throw Error(fault_);
  if (!status_) return;
  const std::string cause = last_log_line_.empty() ? "it " + describe_status(*status_) : last_log_line_;
  if (!is_remote_ || machine_) fail("the node did not start: {}", cause);
  if (*status_ == kSshFailure) {
    fail("ssh cannot log in ({}); it must do so without asking for a password or about the host's key", cause);
  }
  fail("cannot run yoke there ({}){}", cause,
       *status_ == ChildProcess::kCouldNotStart
           ? "; install it at the same path as here or on the PATH, or give `yoke launch` its --program"
           : "");
}

void Session::start_node(const Job& job, const std::string& key) {
  write_all(input_.number(), frame_job(job) + frame_input(key + '\n'));
}

void Session::start_head(const Job& job) {
  is_head_ = true;
  has_terminal_ = job.terminal_columns != 0;
  write_all(input_.number(), frame_job(job));
  input_thread_ = std::thread([this] { pass_on_input(); });
}

void Session::pass_on_input() {
  while (true) {
    std::array<pollfd, 2> streams = {{{STDIN_FILENO, POLLIN, 0}, {input_.number(), 0, 0}}};
    if (::poll(streams.data(), streams.size(), -1) <= 0) continue;
    if (streams[1].revents != 0) return;
    // Typing goes on after Ctrl-D, which does not end a line that holds text.
    const bool is_typed = has_terminal_ && streams[0].revents == POLLIN;
    errno = 0;
    const std::string bytes = read_some(STDIN_FILENO);
    if (is_typed && bytes.empty() && errno != 0) {  // In the background, the keys are the shell's.
      std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds));
    } else if (!write_all(input_.number(), frame_input(bytes)) || (bytes.empty() && !is_typed)) {
      return;
    }
  }
}

// The streams close when the command and its ranks have all gone, unless a lasting ssh connection has inherited them.
void Session::relay() {
  std::array<pollfd, 2> streams = {{{output_.number(), POLLIN, 0}, {log_.number(), POLLIN, 0}}};
  while (streams[0].fd >= 0 || streams[1].fd >= 0) {
    const bool had_ended = process_->status().has_value();
    const int ready = ::poll(streams.data(), streams.size(), kPollMilliseconds);
    if (ready == 0 && had_ended) break;
    for (pollfd& stream : streams) {
      if (ready <= 0 || stream.revents == 0) continue;
      const std::string bytes = read_some(stream.fd);
      stream.fd == output_.number() ? take_output(bytes) : take_log(bytes);
      if (bytes.empty()) stream.fd = -1;
    }
  }
  if (!log_line_.empty()) take_log("\n");
  const int status = process_->wait();
  const std::scoped_lock lock(mutex_);
  status_ = has_lost_output_ ? 1 : status;
}

void Session::take_output(std::string_view bytes) {
  if (is_head_) {
    if (!bytes.empty()) has_output_ = true;
    if (has_lost_output_ || write_all(STDOUT_FILENO, bytes)) return;
    log("Cannot write the output: {}", system_error_text());
    has_lost_output_ = true;
    return end();
  }
  output_line_ += bytes;
  const std::scoped_lock lock(mutex_);
  while (const std::optional<std::string> line = next_line(output_line_)) {
    try {
      if (!machine_) machine_ = parse_greeting(*line);
      if (!port_) port_ = port_announced_in(*line);
    } catch (const Error& error) {
      fault_ = error.what();
    }
  }
}

void Session::take_log(std::string_view bytes) {
  if (has_terminal_) {
    write_all(STDERR_FILENO, bytes);
    return;
  }
  log_line_ += bytes;
  while (const std::optional<std::string> line = next_line(log_line_)) {
    log("[{}] {}", label_, *line);
    const std::scoped_lock lock(mutex_);
    if (!line->empty()) last_log_line_ = line->substr(line->starts_with("error: ") ? std::strlen("error: ") : 0);
  }
}

}  // namespace yoke::launch

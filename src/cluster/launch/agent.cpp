#include "cluster/launch/agent.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/platform.h"
#include "base/wire.h"
#include "cluster/child_process.h"
#include "cluster/pipe.h"

namespace yoke::launch {
namespace {

constexpr std::string_view kGreeting = "yoke-agent ", kAgentVersion = "2";
constexpr std::chrono::seconds kTimeToEnd{2};

std::optional<std::string> read_frame() {
  constexpr uint64_t kLargest = 1 << 26;
  uint64_t size = 0;
  if (std::fread(&size, sizeof size, 1, stdin) != 1 || size > kLargest) return std::nullopt;
  std::string body(size, '\0');
  if (std::fread(body.data(), 1, size, stdin) != size) return std::nullopt;
  return body;
}

template <class T>
T decode_for_agent(std::string_view bytes) {
  T value;
  wire::Reader reader(bytes);
  reader(value);
  reader.expect_end();
  return value;
}

void greet() {
  std::string bytes;
  wire::Writer{bytes}(Machine::here());
  const std::vector<uint8_t> numbers(bytes.begin(), bytes.end());
  write_all(STDOUT_FILENO, fmt::format("\n{}{} {:02x}\n", kGreeting, kAgentVersion, fmt::join(numbers, "")));
}

// It does not echo, since the user's own terminal has.
Pipe open_terminal(uint16_t columns) {
  Pipe ends;
  ends.writer = Descriptor(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  const int master = ends.writer.number();
  if (master < 0 || ::grantpt(master) != 0 || ::unlockpt(master) != 0) {
    fail("cannot open a terminal: {}", system_error_text());
  }
  ends.reader = Descriptor(::open(::ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios settings{};
  ::tcgetattr(ends.reader.number(), &settings);
  settings.c_lflag &= ~(ECHO | ISIG);
  settings.c_oflag &= ~OPOST;
  ::tcsetattr(ends.reader.number(), TCSANOW, &settings);
  const winsize size{.ws_row = 24, .ws_col = columns};
  ::ioctl(master, TIOCSWINSZ, &size);
  return ends;
}

// Its threads are never joined: the process exits under them.
class Agent {
 public:
  explicit Agent(Job job)
      : job_(std::move(job)), input_(on_terminal() ? open_terminal(job_.terminal_columns) : Pipe()) {}

  [[noreturn]] void run() {
    start_command();
    std::signal(SIGPIPE, SIG_IGN);
    std::thread([this] { feed_command(); }).detach();
    std::thread([this] { watch_launcher(); }).detach();
    if (on_terminal()) {
      for (std::string log; !(log = read_some(input_.writer.number())).empty();) write_all(STDERR_FILENO, log);
    }
    const int status = command_->wait();
    environment_.reset();
    ::_exit(was_ended_ ? 0 : status);
  }

 private:
  bool on_terminal() const { return job_.terminal_columns != 0; }

  void start_command() {
    std::vector<std::string> words = job_.arguments;
    words.insert(words.begin(), current_executable().string());
    environment_.emplace(job_.environment);
    if (::chdir(job_.folder.c_str()) != 0 && job_.requires_folder) {
      fail("cannot enter {}, which --cwd names: {}", job_.folder, system_error_text());
    }
    if (std::error_code ignored; std::filesystem::is_directory(job_.model, ignored)) {
      words.insert(words.end(), {"--models", job_.model});
    }
    const int input = input_.reader.number();
    std::vector<int> streams = {input, STDOUT_FILENO, on_terminal() ? input : STDERR_FILENO};
    if (!job_.roster.empty()) {
      ::setenv(kRosterVariable, std::to_string(streams.size()).c_str(), 1);
      streams.push_back(roster_.reader.number());
    }
    command_.emplace(std::move(words), streams, ChildProcess::Orphaned::dies);
    input_.reader = Descriptor();
    roster_.reader = Descriptor();
  }

  void feed_command() {
    write_all(roster_.writer.number(), job_.roster);
    roster_.writer = Descriptor();
    while (const std::optional<std::string> bytes = read_frame()) {
      if (bytes->empty() && !on_terminal()) {
        input_.writer = Descriptor();
      } else {
        write_all(input_.writer.number(), bytes->empty() ? "\x04" : *bytes);
      }
    }
    end_command();
  }

  // Notices the launcher's end even while the command leaves its input unread.
  void watch_launcher() {
    for (pollfd launcher{STDIN_FILENO, 0, 0}; ::poll(&launcher, 1, -1) <= 0;) {
    }
    end_command();
  }

  void end_command() {
    if (command_->status()) return;
    was_ended_ = true;
    command_->signal(SIGTERM);
    std::this_thread::sleep_for(kTimeToEnd);
    command_->signal(SIGKILL);
  }

  Job job_;
  std::optional<AppliedEnvironment> environment_;
  Pipe input_, roster_;
  std::optional<ChildProcess> command_;
  std::atomic<bool> was_ended_ = false;
};

}  // namespace

Machine Machine::here() { return {host_name(), host_identity(), network_interfaces()}; }

std::optional<Machine> parse_greeting(std::string_view line) {
  if (!line.starts_with(kGreeting)) return std::nullopt;
  line.remove_prefix(kGreeting.size());
  if (const std::string_view version = line.substr(0, line.find(' ')); version != kAgentVersion) {
    fail("its yoke is launched by version {} of the protocol, and this one by {}; install the same yoke on both",
         version, kAgentVersion);
  }
  std::string bytes;
  for (size_t at = kAgentVersion.size() + 1; at + 2 <= line.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&line[at], &line[at] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return decode_for_agent<Machine>(bytes);
}

std::string frame_job(const Job& job) {
  std::string body;
  wire::Writer{body}(job);
  return frame_input(body);
}

std::string frame_input(std::string_view bytes) {
  std::string framed;
  wire::Writer{framed}(std::string(bytes));
  return framed;
}

void serve_as_agent() {
  greet();
  const std::optional<std::string> job = read_frame();
  if (!job) ::_exit(0);
  Agent(decode_for_agent<Job>(*job)).run();
}

}  // namespace yoke::launch

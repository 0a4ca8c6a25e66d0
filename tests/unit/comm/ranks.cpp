#include "unit/comm/ranks.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <random>
#include <thread>

namespace yoke {
namespace {

void send_text(const Descriptor& socket, const std::string& text) {
  if (::send(socket.number(), text.data(), text.size(), MSG_NOSIGNAL) < 0) fail("send: {}", system_error_text());
}

std::string receive_text(const Descriptor& socket) {
  std::array<char, 4096> text{};
  const ssize_t length = recv(socket.number(), text.data(), text.size(), 0);
  if (length <= 0) fail("the other process ended early");
  return {text.data(), static_cast<size_t>(length)};
}

std::vector<std::string> open_groups(Groups& groups, size_t count, GroupOptions options) {
  std::vector<std::string> addresses;
  for (options.rank = 0; options.rank < count; ++options.rank) {
    addresses.push_back(groups.emplace_back(std::make_unique<Group>(options))->address());
  }
  return addresses;
}

[[noreturn]] void run_child(const Descriptor& socket, const GroupOptions& options,
                            const std::function<void(Group&)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    Group group(options);
    send_text(socket, group.address());
    std::vector<std::string> addresses(options.size);
    for (std::string& address : addresses) address = receive_text(socket);
    group.connect(addresses);
    body(group);
    send_text(socket, "done");
    receive_text(socket);
  } catch (const Error& error) {
    std::fprintf(stderr, "child: %s\n", error.what());
  }
  _exit(1);
}

void signal_and_wait(pid_t pid, int number, int state) {
  ::kill(pid, number);
  siginfo_t info{};
  waitid(P_PID, static_cast<id_t>(pid), &info, state | WNOWAIT);
}

}  // namespace

Groups join(size_t size, Transport transport, Seconds deadline) {
  Groups groups;
  const auto addresses = open_groups(groups, size, {0, size, transport, deadline});
  on_each(groups, [&](Group& group) { group.connect(addresses); });
  return groups;
}

void on_each(const Groups& groups, const std::function<void(Group&)>& body) {
  std::vector<std::jthread> threads;
  for (const auto& group : groups) {
    if (!group) continue;
    threads.emplace_back([&body, &member = *group] {
      try {
        body(member);
      } catch (const Error& error) {
        ADD_FAILURE() << "rank " << member.rank() << ": " << error.what();
        member.cancel();
      }
    });
  }
}

ForkedRank::ForkedRank(size_t size, Transport transport, Seconds deadline, const std::function<void(Group&)>& body) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) fail("socketpair: {}", system_error_text());
  socket_ = Descriptor(ends[0]);
  {
    const Descriptor child_end(ends[1]);
    // Before any group opens here, because UCX's helper thread would not survive the fork.
    pid_ = fork();
    if (pid_ < 0) fail("fork: {}", system_error_text());
    if (pid_ == 0) run_child(child_end, {size - 1, size, transport, kTestDeadline}, body);
  }
  auto addresses = open_groups(others_, size - 1, {0, size, transport, deadline});
  addresses.push_back(receive_text(socket_));
  for (const std::string& address : addresses) send_text(socket_, address);
  on_each(others_, [&](Group& group) { group.connect(addresses); });
}

ForkedRank::~ForkedRank() {
  ::kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void ForkedRank::wait_for_body() { receive_text(socket_); }
void ForkedRank::kill() const { signal_and_wait(pid_, SIGKILL, WEXITED); }
void ForkedRank::freeze() const { signal_and_wait(pid_, SIGSTOP, WSTOPPED); }

std::vector<std::byte> random_bytes(size_t count, size_t seed) {
  std::minstd_rand random(static_cast<uint32_t>(seed + 1));
  std::vector<std::byte> bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

}  // namespace yoke

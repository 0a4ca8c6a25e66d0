#include "unit/comm/ranks.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <random>
#include <tuple>

#include "base/descriptors.h"
#include "base/platform.h"
#include "comm/ports.h"
#include "unit/joining_thread.h"

namespace yoke {
namespace {

void send_text(const Descriptor& socket, const std::string& text) {
  if (::send(socket.number(), text.c_str(), text.size() + 1, MSG_NOSIGNAL) < 0) fail("send: {}", system_error_text());
}

std::string receive_text(const Descriptor& socket) {
  std::string text;
  for (char letter = 0; recv(socket.number(), &letter, 1, 0) == 1; text += letter) {
    if (letter == '\0') return text;
  }
  fail("the other process ended early");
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
  die_with_parent_thread();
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

std::vector<Transport> local_transports() {
  if (!has_transport(Transport::shm)) return {Transport::tcp};
  return {Transport::shm, Transport::tcp};
}

Groups join(size_t size, Transport transport, Seconds deadline) {
  Groups groups;
  const auto addresses = open_groups(groups, size, {0, size, transport, deadline});
  on_each(groups, [&](Group& group) { group.connect(addresses); });
  return groups;
}

void on_each(const Groups& groups, const std::function<void(Group&)>& body) {
  std::vector<JoiningThread> threads;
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
  {
    Descriptor child_end;
    std::tie(socket_, child_end) = open_socket_pair();
    // Before any group opens here, because UCX's helper thread would not survive the fork.
    pid_ = fork();
    if (pid_ < 0) fail("fork: {}", system_error_text());
    if (pid_ == 0) {
      socket_ = {};
      run_child(child_end, {size - 1, size, transport, kTestDeadline}, body);
    }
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

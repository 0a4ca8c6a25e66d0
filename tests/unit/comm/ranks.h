// Ways to run a group inside a test.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "comm/group.h"

namespace yoke {

// Long enough that only a hang reaches it.
inline constexpr Seconds kTestDeadline{30};

using Groups = std::vector<std::unique_ptr<Group>>;

// Those that this build has within one machine, the automatic choice first.
std::vector<Transport> local_transports();

// Connected ranks, all in this process.
Groups join(size_t size, Transport transport, Seconds deadline = kTestDeadline);

// Runs `body` on a thread for each rank that still exists. An exception fails the test.
void on_each(const Groups& groups, const std::function<void(Group&)>& body);

// The last rank of a group, as a child process that runs `body` and then idles. The others are in this process.
class ForkedRank {
 public:
  ForkedRank(size_t size, Transport transport, Seconds deadline, const std::function<void(Group&)>& body);
  ForkedRank(const ForkedRank&) = delete;
  ForkedRank& operator=(const ForkedRank&) = delete;
  ~ForkedRank();

  Groups& others() { return others_; }
  pid_t pid() const { return pid_; }
  void wait_for_body();
  // These return once the signal has taken effect. A killed child stays a zombie until destruction.
  void kill() const;
  void freeze() const;

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
  Groups others_;
};

std::vector<std::byte> random_bytes(size_t count, size_t seed);

inline void send(Group& group, size_t peer, std::span<const std::byte> bytes, Lane lane = Lane::activations) {
  group.wait(group.start_send(peer, lane, bytes));
}

inline std::vector<std::byte> receive(Group& group, size_t peer, size_t count, Lane lane = Lane::activations) {
  std::vector<std::byte> bytes(count);
  group.wait(group.start_receive(peer, lane, bytes));
  return bytes;
}

// The message of the exception that `action` throws, which must be a `Kind`.
template <class Kind = PeerError>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "no error";
}

using TransportTest = testing::TestWithParam<Transport>;

inline std::string name_of(Transport transport) { return transport == Transport::tcp ? "tcp" : "shm"; }

#define ON_BOTH_TRANSPORTS(Suite)                                          \
  using Suite = TransportTest;                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(local_transports()), \
                           [](const auto& test) { return name_of(test.param); })

}  // namespace yoke

// What a group does to its process and machine, by the kernel's account.
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <new>
#include <set>
#include <sstream>

#include "comm/ports.h"
#include "unit/comm/ranks.h"

namespace {
thread_local size_t allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace yoke {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// Skips where the kernel gives no account.
class FootprintTest : public TransportTest {
  void SetUp() override {
    if (!std::filesystem::exists("/proc/self")) GTEST_SKIP() << "this system has no /proc";
  }
};
INSTANTIATE_TEST_SUITE_P(, FootprintTest, testing::ValuesIn(local_transports()),
                         [](const auto& test) { return name_of(test.param); });

using Row = std::vector<std::string>;

// The rows of a table under /proc, without its heading.
std::vector<Row> read_table(const std::filesystem::path& path) {
  std::vector<Row> rows;
  if (!std::filesystem::exists(path)) return rows;
  std::istringstream text(read_file(path));
  std::string line;
  for (std::getline(text, line); std::getline(text, line);) {
    std::istringstream fields(line);
    Row& row = rows.emplace_back();
    for (std::string field; fields >> field;) row.push_back(field);
  }
  return rows;
}

std::multiset<std::string> open_files() {
  std::multiset<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    names.insert(std::filesystem::read_symlink(entry, closed_meanwhile));
  }
  return names;
}

// Both ends of each internet socket opened since `before`, as the kernel prints hosts. A listener has one end.
std::vector<std::string> new_socket_hosts(const std::multiset<std::string>& before) {
  const auto files = open_files();
  std::vector<std::string> hosts;
  for (const char* table : {"tcp", "tcp6", "udp", "udp6", "raw", "raw6"}) {
    for (const Row& row : read_table(std::filesystem::path("/proc/net") / table)) {
      const std::string name = fmt::format("socket:[{}]", row.at(9));
      if (!files.contains(name) || before.contains(name)) continue;
      hosts.push_back(row[1].substr(0, row[1].find(':')));
      if (row[3] != "0A") hosts.push_back(row[2].substr(0, row[2].find(':')));
    }
  }
  return hosts;
}

size_t count_segments_made_by(pid_t pid) {
  size_t count = 0;
  for (const Row& row : read_table("/proc/sysvipc/shm")) count += row.at(4) == std::to_string(pid) ? 1 : 0;
  return count;
}

class ScopedVariables {
 public:
  explicit ScopedVariables(std::map<std::string, std::string> variables) : variables_(std::move(variables)) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;
  ~ScopedVariables() {
    for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::string> variables_;
};

void sum_a_lot(Group& group) {
  std::vector<float> values(1'000'000);
  group.all_sum({0, group.size()}, values, SumPrecision::exact);
}

void expect_loopback_only(Transport transport) {
  const auto before = open_files();
  const Groups groups = join(3, transport);
  on_each(groups, sum_a_lot);
  const std::vector<std::string> hosts = new_socket_hosts(before);
  EXPECT_THAT(hosts, Each("0100007F"));
  if (transport == Transport::tcp) {
    EXPECT_GE(hosts.size(), 3 + 6 * 2);  // Three listeners, and both sockets of three connections.
  } else {
    EXPECT_THAT(hosts, IsEmpty());
  }
}

TEST_P(FootprintTest, SocketsAreOnLoopbackOnly) { expect_loopback_only(GetParam()); }

TEST_P(FootprintTest, StrayVariablesChangeNothingAndPrintNothing) {
  const ScopedVariables stray({{"UCX_TLS", GetParam() == Transport::tcp ? "sm" : "posix"},
                               {"UCX_NET_DEVICES", "absent0"},
                               {"UCX_SHM_DEVICES", "absent0"},
                               {"UCX_TCP_AF_PRIO", "inet6"},
                               {"UCX_SYSV_ERROR_HANDLING", "n"},
                               {"UCX_RNDV_THRESH", "0"},
                               {"UCX_PROTO_INFO", "y"},
                               {"UCX_MISSPELT", "1"}});
  testing::internal::CaptureStdout();
  expect_loopback_only(GetParam());
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
}

TEST(Footprint, AnInvalidVariableIsNamed) {
  if (cable_library() != "UCX") GTEST_SKIP() << "only UCX reads variables";
  const ScopedVariables stray({std::pair{"UCX_MAX_EAGER_RAILS", "many"}});
  EXPECT_THAT(error_of<Error>([] { Group({0, 2}); }), HasSubstr("MAX_EAGER_RAILS"));
}

TEST_P(FootprintTest, AGroupOfOneOpensNothing) {
  const auto before = open_files();
  const Groups groups = join(1, GetParam());
  EXPECT_EQ(open_files(), before);
}

TEST_P(FootprintTest, DestructionClosesEverything) {
  join(2, GetParam());
  const auto before = open_files();
  on_each(join(3, GetParam()), sum_a_lot);
  EXPECT_EQ(open_files(), before);
  EXPECT_EQ(count_segments_made_by(getpid()), 0);
}

TEST_P(FootprintTest, AKilledRankLeavesNoSharedMemory) {
  ForkedRank victim(2, GetParam(), kTestDeadline, sum_a_lot);
  on_each(victim.others(), sum_a_lot);
  victim.wait_for_body();
  EXPECT_EQ(count_segments_made_by(victim.pid()) > 0, GetParam() == Transport::shm);
  EXPECT_THAT(read_file(fmt::format("/proc/{}/maps", victim.pid())), Not(HasSubstr("/dev/shm")));
  victim.kill();
  victim.others().clear();
  EXPECT_EQ(count_segments_made_by(victim.pid()), 0);
}

TEST_P(FootprintTest, NoSignalHandlerOrModuleIsInstalled) {
  const Groups groups = join(2, GetParam());
  struct sigaction action{};
  sigaction(SIGHUP, nullptr, &action);
  EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  EXPECT_THAT(read_file("/proc/self/maps"), Not(HasSubstr("/libuct_")));
}

TEST_P(FootprintTest, NothingIsAllocatedOnceBuffersHaveGrown) {
  on_each(join(3, GetParam()), [](Group& group) {
    std::vector<float> values(50'000);
    std::vector<std::byte> outgoing(3000), incoming(3000);
    const std::vector<size_t> offsets = {0, 1000, 1000, 3000};
    const auto step = [&] {
      const auto sending = group.start_send((group.rank() + 1) % 3, Lane::samples, outgoing);
      const auto receiving = group.start_receive((group.rank() + 2) % 3, Lane::samples, incoming);
      group.all_sum({0, 3}, std::span(values).first(1024), SumPrecision::exact);
      group.all_sum({0, 3}, values, SumPrecision::exact);
      group.all_sum({0, 3}, values, SumPrecision::bf16_when_large);
      group.wait(sending);
      group.wait(receiving);
      group.all_gather({0, 3}, incoming, offsets);
    };
    step();
    const size_t before = allocations;
    ASSERT_GT(before, 0);
    for (int i = 0; i < 20; ++i) step();
    EXPECT_EQ(allocations, before);
  });
}

}  // namespace
}  // namespace yoke

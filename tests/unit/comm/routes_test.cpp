#include "comm/routes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Machines with one rank each, and measured paths between them.
class RoutesTest : public testing::Test {
 protected:
  // A device is made on first use. One called "rdma..." runs over the interface named by the rest.
  size_t add(size_t low, size_t high, const std::string& device, double gbit, double latency_us = 20) {
    paths.push_back({{low, high}, {port(low, device), port(high, device)}, latency_us * 1e-6, gbit * 1e9 / 8});
    return paths.size() - 1;
  }

  void mark(const std::string& device, bool Port::* flag) {
    for (Address& address : addresses) {
      for (Port& found : address.ports) found.*flag |= found.device == device;
    }
  }

  Route route(size_t low, size_t high) {
    if (routes.empty()) routes = choose_routes(addresses, paths);
    return *std::ranges::find_if(
        routes, [&](const Route& one) { return one.ranks.front() == low && one.ranks.back() == high; });
  }

  std::vector<size_t> cables(size_t low, size_t high) {
    std::vector<size_t> found;
    for (const Route::Strand& strand : route(low, high).strands) found.push_back(strand.hops.at(0));
    return found;
  }

  std::vector<Address> addresses;
  std::vector<Path> paths;
  std::vector<Route> routes;

 private:
  size_t port(size_t rank, const std::string& device) {
    while (addresses.size() <= rank) addresses.push_back({.host = std::to_string(addresses.size()), .ports = {{}}});
    std::vector<Port>& ports = addresses[rank].ports;
    const auto index = static_cast<size_t>(std::ranges::find(ports, device, &Port::device) - ports.begin());
    const bool is_rdma = device.starts_with("rdma");
    if (index == ports.size()) {
      ports.push_back({is_rdma ? Transport::rdma : Transport::tcp, device, device.substr(is_rdma ? 4 : 0)});
    }
    return index;
  }
};

TEST_F(RoutesTest, SmallMessagesTakeTheQuickestCableAndLargeOnesShareByRate) {
  const size_t wide = add(0, 1, "a", 40, 30), twin = add(0, 1, "b", 36, 25), narrow = add(0, 1, "c", 20, 10);
  const size_t slow = add(0, 1, "d", 1, 5);
  EXPECT_THAT(cables(0, 1), ElementsAre(narrow, twin, wide));
  const std::vector<Route::Strand> strands = route(0, 1).strands;
  EXPECT_EQ(strands[1].weight, strands[2].weight);
  EXPECT_EQ(strands[0].weight * 2, strands[2].weight);
  EXPECT_THAT(paths[slow].why_unused, HasSubstr("far faster"));
}

TEST_F(RoutesTest, LatencyOutweighsRate) {
  add(0, 1, "wifi", 2, 5000);
  const size_t wire = add(0, 1, "eth", 0.1);
  EXPECT_THAT(cables(0, 1), ElementsAre(wire));
}

TEST_F(RoutesTest, ASharedNetworkOfLikeSpeedIsLeftAlone) {
  const size_t lan = add(0, 1, "lan", 12), cable = add(0, 1, "a", 10), only = add(0, 2, "lan", 12);
  add(1, 2, "lan", 12);
  EXPECT_THAT(cables(0, 1), ElementsAre(cable));
  EXPECT_THAT(paths[lan].why_unused, HasSubstr("a shared network"));
  EXPECT_THAT(cables(0, 2), ElementsAre(only));
}

TEST_F(RoutesTest, TheDefaultRouteMarksASharedNetworkBetweenTwoMachines) {
  add(0, 1, "lan", 10);
  const size_t cable = add(0, 1, "a", 10);
  mark("lan", &Port::is_general);
  EXPECT_THAT(cables(0, 1), ElementsAre(cable));
}

TEST_F(RoutesTest, NamingTheSharedNetworkDoesNotDisplaceCables) {
  const size_t cable = add(0, 1, "a", 10, 10), lan = add(0, 1, "lan", 10);
  mark("lan", &Port::is_general);
  mark("lan", &Port::is_hinted);
  EXPECT_THAT(cables(0, 1), ElementsAre(cable, lan));
}

TEST_F(RoutesTest, NamedCablesAreStripedHoweverUnequal) {
  const size_t fast = add(0, 1, "a", 40, 10), slow = add(0, 1, "b", 10);
  mark("a", &Port::is_hinted);
  mark("b", &Port::is_hinted);
  EXPECT_THAT(cables(0, 1), ElementsAre(fast, slow));
}

TEST_F(RoutesTest, ATunnelServesOnlyWhereNothingElseDoes) {
  const size_t lan = add(0, 1, "lan", 1, 200), beside = add(0, 1, "vpn", 1, 150), only = add(0, 2, "vpn", 1);
  mark("lan", &Port::is_general);
  mark("vpn", &Port::is_tunnel);
  EXPECT_THAT(cables(0, 1), ElementsAre(lan));
  EXPECT_THAT(paths[beside].why_unused, HasSubstr("a tunnel"));
  EXPECT_THAT(cables(0, 2), ElementsAre(only));
}

TEST_F(RoutesTest, ARateDecidesBetweenRivalsOrForARelay) {
  add(0, 1, "a", 0), add(1, 2, "b", 0), add(1, 2, "c", 0);
  paths[add(0, 1, "d", 0)].why_unused = "no answer";
  EXPECT_THAT(find_deciding_rates(addresses, paths), ElementsAre(false, true, true, testing::_));
  add(0, 2, "lan", 0);
  mark("lan", &Port::is_general);
  EXPECT_THAT(find_deciding_rates(addresses, paths), ElementsAre(true, true, true, testing::_, true));
}

TEST_F(RoutesTest, RdmaReplacesTcp) {
  const size_t beneath = add(0, 1, "a", 40), rdma = add(0, 1, "rdmaa", 10);
  add(0, 1, "b", 20);
  EXPECT_THAT(cables(0, 1), ElementsAre(rdma));
  EXPECT_THAT(paths[beneath].why_unused, HasSubstr("same cable"));
}

TEST_F(RoutesTest, ADeviceCountsOnce) {
  const size_t first = add(0, 1, "a", 10);
  add(0, 1, "a", 9);
  EXPECT_THAT(cables(0, 1), ElementsAre(first));
}

TEST_F(RoutesTest, RelaysTakeTheFewestHopsAroundARing) {
  constexpr size_t kSize = 7;
  for (size_t rank = 0; rank < kSize; ++rank) {
    const size_t next = (rank + 1) % kSize;
    for (const char* cable : {"a", "b"})
      add(std::min(rank, next), std::max(rank, next), cable + std::to_string(rank), 10);
  }
  for (size_t low = 0; low < kSize; ++low) {
    for (size_t high = low + 1; high < kSize; ++high) {
      const Route found = route(low, high);
      ASSERT_EQ(found.ranks.size() - 1, std::min(high - low, kSize + low - high));
      ASSERT_EQ(found.strands.size(), 2);
      for (size_t hop = 0; hop + 1 < found.ranks.size(); ++hop) {
        EXPECT_NE(found.strands[0].hops[hop], found.strands[1].hops[hop]);
        EXPECT_TRUE(paths[found.strands[1].hops[hop]].joins(found.ranks[hop], found.ranks[hop + 1]));
      }
    }
  }
}

TEST_F(RoutesTest, APathThatFailedJoinsNothing) {
  add(0, 1, "a", 10);
  paths[add(1, 2, "b", 10)].why_unused = "no answer";
  EXPECT_THAT(route(0, 2).strands, IsEmpty());
}

}  // namespace
}  // namespace yoke

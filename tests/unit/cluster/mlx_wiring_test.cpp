#include "cluster/mlx_wiring.h"

#include <gmock/gmock.h>

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Names = std::vector<std::string>;

// The ranks of a hostfile of `size` hosts that are in the group, in the group's order. Host i's device for host j is
// "ij", and there is one for each pair that is `joined`.
std::vector<MlxOffer> listed(const std::vector<size_t>& hosts, size_t size, bool (*joined)(size_t, size_t)) {
  std::vector<MlxOffer> offers;
  for (const size_t host : hosts) {
    MlxOffer& offer = offers.emplace_back(MlxOffer{.is_mlx = true, .has_jaccl = true});
    offer.listed_rank = host;
    offer.listed_size = size;
    offer.listed_addresses = {fmt::format("10.0.0.{}:1", host)};
    for (size_t peer = 0; peer < size; ++peer) {
      offer.listed_devices.push_back(peer != host && joined(host, peer) ? Names{fmt::format("{}{}", host, peer)}
                                                                        : Names());
    }
  }
  return offers;
}

bool in_mesh(size_t /*one*/, size_t /*other*/) { return true; }
bool in_ring_of_four(size_t one, size_t other) { return (one + other) % 2 == 1; }

TEST(MlxWiring, TheSurvivorsOfAMeshAreAMesh) {
  const JacclWiring wiring = wire_jaccl(listed({2, 3, 0}, 4, in_mesh), false);
  EXPECT_FALSE(wiring.is_ring);
  EXPECT_EQ(wiring.devices, (JacclDevices{{{}, {"23"}, {"20"}}, {{"32"}, {}, {"30"}}, {{"02"}, {"03"}, {}}}));
}

TEST(MlxWiring, ARingMayStartAnywhereButNotLoseAHost) {
  const auto turned = listed({2, 3, 0, 1}, 4, in_ring_of_four), broken = listed({0, 1, 2}, 4, in_ring_of_four);
  EXPECT_THAT(wire_jaccl(turned, false).devices[0], ElementsAre(Names(), Names{"23"}, Names(), Names{"21"}));
  EXPECT_THAT(listed_ring(turned)[0], ElementsAre("10.0.0.2:1"));
  EXPECT_THAT([&] { wire_jaccl(broken, false); }, ThrowsMessage<Error>(HasSubstr("join nodes 2 and 0")));
  EXPECT_THAT([&] { listed_ring(broken); }, ThrowsMessage<Error>(HasSubstr("not the hostfile's")));
}

TEST(MlxWiring, JacclsRingHasAsManyCablesOnEveryHop) {
  std::vector<MlxOffer> offers = listed({0, 1, 2}, 3, in_mesh);
  offers[0].listed_devices[1].emplace_back("spare");
  offers[1].listed_devices[0].emplace_back("spare");
  EXPECT_THAT(wire_jaccl(offers, true).devices[0][1], ElementsAre("01"));
}

TEST(MlxWiring, AFoundRingUsesEveryCableAndNeedsEveryHop) {
  const auto cable = [](const char* own) {
    return LinkPath{.transport = "tcp", .local_address = own, .remote_address = "x"};
  };
  std::vector<MlxOffer> offers(3);
  offers[0].links = {{.peer = 2, .cables = {cable("a"), cable("b")}}};
  offers[1].links = {{.peer = 0, .cables = {{.transport = "shm"}}}};
  offers[2].links = {{.peer = 0, .cables = {cable("e")}}, {.peer = 1, .cables = {cable("c")}}};
  EXPECT_THAT(found_ring(offers), ElementsAre(Names{"a", "b"}, Names(2, "127.0.0.1"), Names{"c", "c"}));
  offers[0].links = {{.peer = 2, .relays = {1}}};
  EXPECT_THAT([&] { found_ring(offers); }, ThrowsMessage<Error>(HasSubstr("nodes 2 and 0 have no direct IP link")));
}

}  // namespace
}  // namespace yoke

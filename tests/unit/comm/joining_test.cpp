#include "base/interfaces.h"
#include "comm/address.h"
#include "unit/comm/ranks.h"

namespace yoke {
namespace {

using testing::HasSubstr;

TEST(Joining, NamesTheTransport) {
  EXPECT_EQ(join(2, Transport::automatic)[0]->transport_name(), name_of(local_transports()[0]));
  for (const Transport transport : local_transports()) {
    EXPECT_EQ(join(2, transport)[0]->transport_name(), name_of(transport));
  }
  EXPECT_EQ(join(1, Transport::tcp)[0]->transport_name(), "none");
}

TEST(Joining, RefusesBadOptions) {
  EXPECT_THAT(error_of<UsageError>([] { Group({2, 2}); }), HasSubstr("rank 2 of 2"));
  EXPECT_THAT(error_of<UsageError>([] { Group({0, 0}); }), HasSubstr("rank 0 of 0"));
  EXPECT_THAT(error_of<UsageError>([] { Group({0, 1000}); }), HasSubstr("1 to 256"));
}

TEST(Joining, RefusesRdmaWithoutADevice) {
  if (!active_rdma_ports().empty() || !has_transport(Transport::rdma)) GTEST_SKIP() << "needs UCX, and no RDMA";
  EXPECT_THAT(error_of<Error>([] { Group({1, 2, Transport::rdma}); }), HasSubstr("rank 1 has no active RDMA device"));
}

TEST(Joining, RefusesTransportsThatTheBuildLacks) {
  if (has_transport(Transport::shm)) GTEST_SKIP() << "this build has them all";
  for (const Transport transport : {Transport::shm, Transport::rdma}) {
    EXPECT_THAT(error_of<UsageError>([&] { Group({1, 2, transport}); }), HasSubstr("this build has only TCP"));
  }
}

TEST(Joining, RefusesARankWithOtherCables) {
  Group group({0, 2});
  Address other = parse_address(Group({1, 2}).address(), 1);
  other.library = "string";
  EXPECT_THAT(error_of<Error>([&] { group.connect({group.address(), format_address(other)}); }),
              HasSubstr("rank 1 runs over string"));
}

TEST(Joining, ReportsTheLinksWithinAMachine) {
  const std::vector<PeerLink> links = join(3, Transport::tcp)[1]->links();
  ASSERT_EQ(links.size(), 2);
  EXPECT_EQ(links[1].peer, 2);
  ASSERT_EQ(links[1].cables.size(), 1);
  EXPECT_EQ(links[1].cables[0].remote_address, "127.0.0.1");
}

TEST(Joining, RefusesBadAddresses) {
  Group group({0, 2, Transport::automatic, kTestDeadline});
  const std::string own = group.address(), other = Group({1, 2, Transport::automatic}).address();
  const auto refusal = [&](const std::vector<std::string>& addresses) {
    return error_of<Error>([&] { group.connect(addresses); });
  };
  ASSERT_TRUE(other.starts_with("yoke-group/4 "));
  EXPECT_THAT(refusal({own, "yoke-group/1" + other.substr(12)}), HasSubstr("rank 1 speaks protocol \"yoke-group/1\""));
  EXPECT_THAT(refusal({own}), HasSubstr("found 1 addresses"));
  EXPECT_THAT(refusal({other, own}), HasSubstr("expected rank 0"));
  if (has_transport(Transport::shm)) {
    EXPECT_THAT(refusal({own, Group({1, 2, Transport::tcp}).address()}), HasSubstr("over tcp"));
  }
  EXPECT_THAT(refusal({own, Group({1, 3, Transport::automatic}).address()}), HasSubstr("rank 1 of 3"));
  for (size_t i = 0; i < other.size(); ++i) {
    std::string changed = other;
    changed[i] = changed[i] == '0' ? '1' : '0';
    EXPECT_THAT(refusal({own, changed}), HasSubstr(i <= 12 ? "protocol" : "damaged"));
    EXPECT_THAT(refusal({own, other.substr(0, i)}), HasSubstr(i < 12 ? "protocol" : "damaged"));
  }
}

TEST(Joining, HappensOnce) {
  const Groups groups = join(2, Transport::automatic);
  EXPECT_THAT(error_of<Error>([&] { groups[0]->connect({groups[0]->address(), groups[1]->address()}); }),
              HasSubstr("already connected"));
}

}  // namespace
}  // namespace yoke

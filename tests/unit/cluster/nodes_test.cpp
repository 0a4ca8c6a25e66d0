// Deployments and advice for machines that this one cannot be.
#include "cluster/checkup.h"
#include "cluster/deployment.h"
#include "oracle/failure.h"

namespace yoke {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr uint64_t kGigabyte = 1'000'000'000;

Node machine(const std::string& name) {
  return {{.name = name,
           .release = "1.0",
           .machine = name,
           .identity = name,
           .resources = {"cpu"},
           .arithmetic = "cpu (AVX2)",
           .processors = {0, 1, 2, 3},
           .useful_threads = 4,
           .host_memory = 64 * kGigabyte,
           .lockable_memory = UINT64_MAX,
           .preferred_step_tokens = 512},
          {{name}}};
}

Node with_gpu(Node node, uint64_t memory) {
  node.description.resources.device = node.description.arithmetic = "cuda";
  node.description.device_memory = memory;
  node.description.preferred_step_tokens = 4096;
  return node;
}

Deployment deploy(const std::vector<Node>& nodes, size_t stages = 1) {
  return plan_deployment(locate_model("qwen3-0.6b", true), {.layout = {.stages = stages}, .nodes = nodes}, {});
}

TEST(Endpoints, AreReadAsPeopleWriteThem) {
  EXPECT_THAT(parse_endpoint("attic.local"), FieldsAre("attic.local", 7720));
  EXPECT_THAT(parse_endpoint("10.0.0.2:0"), FieldsAre("10.0.0.2", 0));
  EXPECT_THAT(parse_endpoint("fe80::1%eth0"), FieldsAre("fe80::1%eth0", 7720));
  EXPECT_THAT(parse_endpoint("[::1]"), FieldsAre("::1", 7720));
  EXPECT_EQ(format_endpoint(parse_endpoint("[::1]:65535")), "[::1]:65535");
  for (const char* bad : {"", ":1", "a:-1", "a:1 ", "[::1]:", "[::1", "me@a"}) {
    EXPECT_USAGE_ERROR(parse_endpoint(bad), "expected HOST or HOST:PORT") << bad;
  }
}

TEST(UnlikeNodes, OnlyATeamOfLikeOnesRoundsAlike) {
  std::vector<Node> nodes = {machine("a"), machine("b"), machine("c"), machine("d")};
  nodes[3].description.arithmetic = "cpu (AVX-512)";
  const Deployment deployment = deploy(nodes, 2);
  for (size_t rank = 0; rank < 4; ++rank) EXPECT_EQ(deployment.loads[rank].share.team_rounds_alike, rank < 2);
  EXPECT_THAT(deployment.hosts, ElementsAre("a", "b", "c", "d"));
}

TEST(UnlikeNodes, ThoseOfOneMachineShareOutItsCores) {
  const Deployment deployment = deploy({machine("a"), machine("b"), machine("a")});
  EXPECT_THAT(deployment.loads[0].options.cores, ElementsAre(0, 1));
  EXPECT_THAT(deployment.loads[1].options.cores, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(deployment.loads[2].options.cores, ElementsAre(2, 3));
}

TEST(UnlikeNodes, ADeviceHasItsOwnMemoryAndChunk) {
  const Node a = with_gpu(machine("a"), kGigabyte), b = with_gpu(machine("b"), kGigabyte);
  const Deployment deployment = deploy({a, b});
  const ProgramCost& cost = deployment.costs[0];
  EXPECT_EQ(deployment.limits.pages[0], (kGigabyte / 10 * 9 - cost.weight_bytes()) / cost.page_bytes(PagePool::full));
  EXPECT_EQ(deployment.limits.tokens, 4096);
  EXPECT_FAILURE(deploy({a, a}), "node 0 (a at a:7720) needs 1.2 GB");
  EXPECT_EQ(deploy({a, machine("a")}).limits.tokens, 512);
}

// Two machines and one fast RDMA cable.
Checkup healthy_pair() {
  Checkup checkup{{machine("a"), machine("b")}};
  for (size_t rank = 0; rank < 2; ++rank) {
    checkup.nodes[rank].description.interfaces = {{"eth0", fmt::format("10.0.0.{}", rank + 1), "", 24, 1500}};
    checkup.nodes[rank].description.rdma_devices = {"mlx5_0"};
  }
  checkup.pairs = {{0, 1, {1, {{"rdma", "mlx5_0:1", "10.0.0.1", "mlx5_1:1", "10.0.0.2", 2e-6, 1e10}}}, {2e-6, 1e10}}};
  return checkup;
}

TEST(Advice, NamesEachFaultAndNothingElse) {
  const auto advice_after = [](const auto& change) {
    Checkup checkup = healthy_pair();
    change(checkup.nodes[1].description, checkup.pairs[0].link);
    return advise(checkup);
  };
  EXPECT_THAT(advise(healthy_pair()), IsEmpty());
  EXPECT_THAT(advice_after([](auto& node, auto&) { node.release = "1.1"; }), ElementsAre(HasSubstr("runs yoke 1.1")));
  EXPECT_THAT(advice_after([](auto& node, auto&) { node.lockable_memory = 8'000'000; }),
              ElementsAre(HasSubstr("node 1 may lock only 8 MB")));
  EXPECT_THAT(advice_after([](auto& node, auto&) { node.interfaces[0].is_wireless = true; }),
              ElementsAre(HasSubstr("over Wi-Fi")));
  EXPECT_THAT(advice_after([](auto&, auto& link) { link.cables[0].transport = "tcp"; }),
              ElementsAre(HasSubstr("both have RDMA devices but use TCP")));
  EXPECT_THAT(advice_after([](auto&, PeerLink& link) {
                link.passed_over = {{"rdma", "mlx5_2:1", "10.0.0.1", "mlx5_3:1", "10.0.0.3", 0, 0, "no answer"}};
              }),
              Contains(HasSubstr("is not used (no answer)")));
}

TEST(Advice, TheHostfileHasEachHostsOwnRdmaDevices) {
  const Hostfile hostfile = hostfile_for(healthy_pair(), false);
  EXPECT_EQ(hostfile,
            (Hostfile{"jaccl", {}, {{"a", {"10.0.0.1"}, {{}, {"mlx5_0"}}}, {"b", {"10.0.0.2"}, {{"mlx5_1"}, {}}}}}));
  EXPECT_EQ(parse_hostfile(format_hostfile(hostfile), "hosts.json"), hostfile);
}

}  // namespace
}  // namespace yoke

#include "plan/cluster_file.h"

#include "oracle/failure.h"

namespace yoke {
namespace {

const std::string kRates = R"("memory_gb": 100, "read_gbs": 800, "matmul_tflops": 20)";
const std::string kLink = R"("link": {"collective_us": 50, "gbs": 8, "cables": 2})";

Hardware parse(const std::string& node_keys, const std::string& other_keys = kLink, size_t nodes = 0) {
  return parse_cluster_file(R"({"nodes": [{)" + node_keys + "}], " + other_keys + "}", "f.json", nodes);
}

TEST(ClusterFile, UnitsAndTheReserve) {
  const Hardware hardware = parse(kRates + R"(, "count": 3, "operation_us": 4, "name": "studio")");
  ASSERT_EQ(hardware.nodes.size(), 3);
  EXPECT_EQ(hardware.label(2), "node 2 (studio)");
  EXPECT_EQ(hardware.nodes[2].memory.bytes, 90'000'000'000);
  EXPECT_EQ(hardware.nodes[2].speed.read_bytes_per_s, 800e9);
  EXPECT_EQ(hardware.nodes[2].speed.matmul_flops_per_s, 20e12);
  EXPECT_DOUBLE_EQ(hardware.nodes[2].speed.operation_s, 4e-6);
  EXPECT_EQ(hardware.link_between(0, 2).bytes_per_s(), 16e9);
  EXPECT_DOUBLE_EQ(hardware.link_between(0, 2).message_s, 50e-6);
}

TEST(ClusterFile, BusesPoolsAndPairs) {
  const Hardware hardware = parse(kRates + R"(, "bus": "a", "pool": "a")",
                                  kLink + R"(, "pairs": [{"between": [3, 1], "collective_us": 9, "gbs": 1}])", 4);
  EXPECT_EQ(hardware.nodes[3].crowded_speed.value_or(NodeSpeed()).read_bytes_per_s, 200e9);
  EXPECT_TRUE(hardware.nodes[3].memory.shares_pool_with(hardware.nodes[0].memory));
  EXPECT_EQ(hardware.link_between(1, 3).bytes_per_s(), 1e9);
  EXPECT_EQ(hardware.link_between(1, 2).bytes_per_s(), 16e9);
}

TEST(ClusterFile, MistakesAreNamed) {
  EXPECT_FAILURE(parse(kRates, R"("version": 2, "racks": 1)"), "this yoke reads version 1");
  EXPECT_FAILURE(parse(kRates + R"(, "cuont": 2)"), "nodes[0]: cuont is 2; that key is unknown");
  EXPECT_FAILURE(parse(R"("memory_gb": 1, "read_gbs": 1)"), "matmul_tflops is missing");
  EXPECT_FAILURE(parse(R"("memory_gb": 549e9)"), "in the unit that the key names");
  EXPECT_FAILURE(parse(R"("memory_gb": 1, "read_gbs": 0)"), "read_gbs is 0");
  EXPECT_FAILURE(parse(R"("memory_gb": "512")"), "expected a number");
  EXPECT_FAILURE(parse(kRates + R"(, "count": 257)"), "limit of 256 nodes");
  EXPECT_FAILURE(parse(kRates + R"(, "count": 2)", R"("version": 1)"), "link is missing");
  EXPECT_FAILURE(parse(kRates, R"("link": [])"), "link holds a JSON array");
  EXPECT_FAILURE(parse(kRates, kLink + R"(, "pairs": [{"between": [0, 1]}])"), "two different nodes");
  EXPECT_FAILURE(parse_cluster_file(R"({"nodes": []})", "f.json"), "at least one");
  EXPECT_USAGE_ERROR(parse(kRates + "}, {" + kRates, kLink, 3), "f.json describes 2");
}

}  // namespace
}  // namespace yoke

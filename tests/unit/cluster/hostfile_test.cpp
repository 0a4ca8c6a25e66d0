#include "cluster/launch/hostfile.h"

#include "cluster/launch/contact.h"
#include "oracle/failure.h"

namespace yoke {
namespace {

using testing::ElementsAre;

Hostfile parse(const std::string& text) { return parse_hostfile(text, "hosts.json"); }
Hostfile parse_second_host(const std::string& entry) { return parse(R"([{"ssh": "a"}, )" + entry + "]"); }

constexpr const char* kMesh = R"([{"ssh": "a", "ips": ["192.0.2.1"], "rdma": [null, "rdma_en3", "rdma_en4"]},
    {"ssh": "me@b.local", "ips": [], "rdma": ["rdma_en3", null, null], "note": "unknown keys are ignored"},
    {"ssh": "c", "ips": null}])";
constexpr const char* kTwoCables =
    R"({"backend": "jaccl-ring", "envs": ["FAST=1", "EMPTY=", "TEXT=a=b \"c\""], "hosts": [
    {"ssh": "a", "ips": ["192.0.2.1", "fe80::1%en2"], "rdma": [null, ["rdma_en2", "rdma_en3"]]},
    {"ssh": "b", "rdma": [["rdma_en3", "rdma_en2"], []]}]})";

TEST(Hostfile, ReadsTheArrayForm) {
  const Hostfile expected{.hosts = {{"a", {"192.0.2.1"}, {{}, {"rdma_en3"}, {"rdma_en4"}}},
                                    {"me@b.local", {}, {{"rdma_en3"}, {}, {}}},
                                    {"c"}}};
  EXPECT_EQ(parse(kMesh), expected);
}

TEST(Hostfile, ReadsTheObjectForm) {
  const Hostfile hostfile = parse(kTwoCables);
  EXPECT_EQ(hostfile.backend, "jaccl-ring");
  EXPECT_THAT(hostfile.envs, ElementsAre("FAST=1", "EMPTY=", "TEXT=a=b \"c\""));
  EXPECT_THAT(hostfile.hosts.at(1).rdma, ElementsAre(ElementsAre("rdma_en3", "rdma_en2"), ElementsAre()));
  EXPECT_EQ(parse(R"({"hosts": [{"ssh": "a", "rdma": []}], "backend": null})"), Hostfile{.hosts = {{"a"}}});
}

TEST(Hostfile, WhatIsWrittenReadsBackAndHasMlxsCells) {
  for (const char* text : {kMesh, kTwoCables}) EXPECT_EQ(parse(format_hostfile(parse(text))), parse(text));
  EXPECT_THAT(format_hostfile(parse(kMesh)), testing::HasSubstr(R"("rdma":[null,"rdma_en3","rdma_en4"])"));
}

TEST(Hostfile, AnErrorNamesTheHostAndTheField) {
  EXPECT_FAILURE(parse_second_host("{}"), R"(hosts.json: host 1: "ssh" is missing)");
  EXPECT_FAILURE(parse_second_host(R"("b")"), R"(hosts.json: host 1 is "b"; expected an object)");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": 7})"), R"(host 1: "ssh" is 7; expected text)");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "ips": "192.0.2.2"})"),
                 R"(host 1 (b): "ips" is "192.0.2.2"; expected a list)");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "ips": ["192.0.2.2/30"]})"),
                 R"(host 1 (b): "ips"[0] is "192.0.2.2/30")");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "rdma": ["x"]})"), "an entry for each of the 2 hosts");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "rdma": [null, "x"]})"),
                 R"(host 1 (b): "rdma"[1] is "x"; expected null)");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "rdma": [3, null]})"), R"(host 1 (b): "rdma"[0] is 3)");
  EXPECT_FAILURE(parse_second_host(R"({"ssh": "b", "rdma": [["x", ""], null]})"), R"(host 1 (b): "rdma"[0][1] is "")");
  EXPECT_FAILURE(parse("[]"), R"("hosts" is []; expected a list of 1 to 256)");
  EXPECT_FAILURE(parse("{}"), R"("hosts" is missing)");
  EXPECT_FAILURE(parse(R"({"hosts": [{"ssh": "a"}], "backend": "gloo"})"), R"("backend" is "gloo"; expected ring)");
  EXPECT_FAILURE(parse(R"({"hosts": [{"ssh": "a"}], "envs": ["FAST"]})"),
                 R"("envs"[0] is "FAST"; expected NAME=VALUE)");
  EXPECT_FAILURE(parse("a slots=2\n"), "hosts.json");
}

TEST(Hostfile, AHostsNameIsNeitherAnOptionNorShellText) {
  for (const char* target : {"", "-p2222", "me@-v", "a b", "a;b", "$HOME", "a\n"}) {
    EXPECT_NE(fault_in_ssh_target(target), "") << target;
  }
  for (const char* target : {"mac-1.local", "first.last@10.0.0.2", "fe80::1%en0", "ssh://me@b:2222"}) {
    EXPECT_EQ(fault_in_ssh_target(target), "") << target;
  }
}

TEST(Contact, ANodeIsNeverSoughtAtAnAddressThatTheHeadHasToo) {
  const auto on = [](const char* address) { return NetworkInterface{.address = address}; };
  const launch::Machine head{"a", "1", {on("127.0.0.1"), on("10.0.0.1"), on("172.17.0.1")}};
  const launch::Machine node{"b", "2", {on("127.0.0.1"), on("10.0.0.2"), on("172.17.0.1"), on("10.1.0.2")}};
  EXPECT_THAT(launch::addresses_of(node, head, std::vector<std::string>{"192.0.2.2", "10.1.0.2"}),
              ElementsAre("10.0.0.2", "10.1.0.2", "192.0.2.2"));
  EXPECT_THAT(launch::addresses_of(head, head, {}), ElementsAre("127.0.0.1"));
}

}  // namespace
}  // namespace yoke

// JSON that lists things: a page of the hub's files, their cached listing, or the machines of a --cluster file.
#include <cmath>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/names.h"
#include "fuzz/target.h"
#include "plan/cluster_file.h"

namespace yoke::fuzz {
namespace {

void use(const hub::Listing& listing) {
  for (const auto& [path, file] : listing) {
    check(hub::is_sha1(file.hash()) || hub::is_sha256(file.hash()), "a blob's name is a hash, and so no path");
  }
  hub::Listing again;
  accepts([&] { again = hub::parse_cached_listing(hub::format_cached_listing(listing), "the output"); });
  check(again == listing, "reading undoes writing");
}

void use(const Hardware& hardware) {
  const auto is_rate = [](double rate) { return std::isfinite(rate) && rate > 0; };
  for (size_t node = 0; node < hardware.nodes.size(); ++node) {
    const NodeSpeed& speed = hardware.nodes[node].speed;
    check(is_rate(speed.read_bytes_per_s) && is_rate(speed.matmul_flops_per_s), "a node can be timed");
    check(node == 0 || is_rate(hardware.link_between(node - 1, node).bytes_per_s()), "a link can be timed");
    check(hardware.label(node).find_first_of("\n\r\x1B") == std::string::npos, "a name cannot steer a terminal");
  }
}

}  // namespace

void exercise(std::string_view input) {
  hub::Listing listing;
  if (accepts([&] { hub::add_listing_page(input, "the hub", listing); })) return use(listing);
  if (accepts([&] { listing = hub::parse_cached_listing(input, "the cache"); })) return use(listing);
  use(parse_cluster_file(input, "cluster.json"));
}

std::vector<std::string> seeds() {
  const std::string sha1(40, 'a'), sha256(64, 'b');
  return {fmt::format(R"([{{"type": "file", "path": "config.json", "size": 9, "oid": "{0}"}}, {{"type": "directory"}},
              {{"type": "file", "path": "a/b", "size": 1, "oid": "{0}", "lfs": {{"oid": "{1}"}}, "xetHash": "{1}"}}])",
                      sha1, sha256),
          hub::format_cached_listing({{"config.json", {9, sha1}}, {"model.safetensors", {1, sha1, sha256, sha256}}}),
          R"({"version": 1, "description": "", "mixed_layouts": false, "nodes": [
              {"count": 2, "name": "a", "memory_gb": 549, "read_gbs": 1000, "matmul_tflops": 100, "bus": "b"},
              {"memory_gb": 8, "read_gbs": 50, "matmul_tflops": 1, "attention_tflops": 1, "sum_gbs": 9, "pool": "p",
               "operation_us": 2, "step_us": 30}],
              "link": {"collective_us": 50, "gbs": 8, "cables": 2, "message_us": 9, "extra_peer_us": 1},
              "pairs": [{"between": [0, 2], "collective_us": 500, "gbs": 0.1, "switched": true}]})"};
}

std::vector<std::string> dictionary() { return words_of(R"(* ../ 1e308 1e-320 -1 0 256 257 null NaN \u001b \n)"); }

}  // namespace yoke::fuzz

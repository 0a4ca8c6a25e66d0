#include "plan/cluster_file.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace yoke {
namespace {

constexpr size_t kVersion = 1, kMostListed = 256;
constexpr double kUsableMemory = 0.9;
constexpr double kGiga = 1e9, kTera = 1e12, kMicro = 1e-6;

// An object of the file. A key that it does not know is probably misspelt, and would silently change the answer.
class Entry {
 public:
  Entry(const Json& object, const std::string& place, const std::vector<std::string_view>& known)
      : config_(Config::parse(dump_json(object), place)) {
    for (const std::string& key : config_.keys()) {
      if (std::ranges::count(known, key) == 0) {
        config_.refuse(key, fmt::format("that key is unknown; expected {}", fmt::join(known, ", ")));
      }
    }
  }

  const Config* operator->() const { return &config_; }

  // The bounds catch a figure in the wrong unit, such as bytes for gigabytes.
  double amount(std::string_view key, double unit, std::optional<double> fallback = {}, double least = 1e-6) const {
    constexpr double kMost = 1e7;
    if (fallback && !config_.has(key)) return *fallback;
    const double value = config_.number(key);
    if (value < least || value > kMost) {
      config_.refuse(key, fmt::format("expected a number from {} to {}, in the unit that the key names", least, kMost));
    }
    return value * unit;
  }
  double duration(std::string_view key, std::optional<double> fallback = {}) const {
    return amount(key, kMicro, fallback, 0);
  }

 private:
  Config config_;
};

const Json& list_at(const Json& file, const char* key, const Entry& top) {
  if (!top->has(key) || !file.at(key).is_array()) top->refuse(key, "expected a list of objects");
  return file.at(key);
}

void add_nodes(Hardware& hardware, const Json& object, const std::string& place) {
  const Entry entry(object, place,
                    {"name", "count", "memory_gb", "read_gbs", "matmul_tflops", "attention_tflops", "sum_gbs",
                     "operation_us", "step_us", "bus", "pool"});
  NodeModel node{.name = entry->text("name", ""), .bus = entry->text("bus", "")};
  node.memory.bytes = static_cast<uint64_t>(kUsableMemory * entry.amount("memory_gb", kGiga));
  node.memory.pool = entry->text("pool", "");
  node.memory.is_shared = !node.memory.pool.empty();
  node.speed = {.read_bytes_per_s = entry.amount("read_gbs", kGiga),
                .matmul_flops_per_s = entry.amount("matmul_tflops", kTera),
                .attention_flops_per_s = entry.amount("attention_tflops", kTera, 0),
                .sum_bytes_per_s = entry.amount("sum_gbs", kGiga, 0),
                .operation_s = entry.duration("operation_us", 0),
                .step_s = entry.duration("step_us", 0)};
  for (const NodeModel& other : hardware.nodes) {
    if (other.memory.shares_pool_with(node.memory) && other.memory.bytes != node.memory.bytes) {
      entry->refuse("memory_gb", "it is the size of the whole pool, so all nodes of one pool must give the same");
    }
  }
  const size_t count = entry->count("count", 1);
  if (hardware.nodes.size() + count > kMostListed)
    fail("{}: this makes more than the limit of {} nodes", place, kMostListed);
  hardware.nodes.insert(hardware.nodes.end(), count, node);
}

void share_out_buses(Hardware& hardware) {
  for (NodeModel& node : hardware.nodes) {
    if (node.bus.empty()) continue;
    NodeSpeed crowded = node.speed;
    crowded.read_bytes_per_s /= static_cast<double>(std::ranges::count(hardware.nodes, node.bus, &NodeModel::bus));
    node.crowded_speed = crowded;
  }
}

const std::vector<std::string_view> kLinkKeys = {"collective_us", "extra_peer_us", "message_us",
                                                 "gbs",           "cables",        "switched"};

LinkModel read_link(const Entry& entry) {
  const double collective_s = entry.duration("collective_us");
  return {.collective_s = collective_s,
          .extra_peer_s = entry.duration("extra_peer_us", 0),
          .message_s = entry.duration("message_us", collective_s),
          .cable_bytes_per_s = entry.amount("gbs", kGiga),
          .cables = entry->count("cables", 1),
          .is_switched = entry->flag("switched", false)};
}

void add_pair(Hardware& hardware, const Json& object, const std::string& place) {
  std::vector<std::string_view> known = kLinkKeys;
  known.emplace_back("between");
  const Entry entry(object, place, known);
  const std::vector<double> ends = entry->numbers("between");
  const auto is_node = [&](double end) {
    return end >= 0 && end < static_cast<double>(hardware.nodes.size()) && end == std::floor(end);
  };
  if (ends.size() != 2 || ends[0] == ends[1] || !std::ranges::all_of(ends, is_node)) {
    entry->refuse("between", fmt::format("expected two different nodes, from 0 to {}", hardware.nodes.size() - 1));
  }
  const auto one = static_cast<size_t>(ends[0]), other = static_cast<size_t>(ends[1]);
  if (&hardware.link_between(one, other) != &hardware.link) entry->refuse("between", "that pair is listed already");
  hardware.pairs.push_back({one, other, read_link(entry)});
}

}  // namespace

Hardware parse_cluster_file(std::string_view text, const std::string& source, size_t nodes) {
  if (const Config file = Config::parse(text, source); file.count("version", kVersion) != kVersion) {
    file.refuse("version", fmt::format("this yoke reads version {}; use a newer one", kVersion));
  }
  const Json file = parse_json(text, source);
  const Entry top(file, source, {"version", "description", "nodes", "link", "pairs", "mixed_layouts"});
  Hardware hardware{.allows_mixed_layouts = top->flag("mixed_layouts", true)};
  size_t index = 0;
  for (const Json& node : list_at(file, "nodes", top)) {
    add_nodes(hardware, node, fmt::format("{}: nodes[{}]", source, index++));
  }
  if (hardware.nodes.empty()) top->refuse("nodes", "expected at least one");
  if (file.at("nodes").size() == 1 && nodes > hardware.nodes.size())
    hardware.nodes.resize(nodes, NodeModel(hardware.nodes[0]));
  if (nodes > hardware.nodes.size()) {
    fail<UsageError>("{} nodes were asked for, but {} describes {}", nodes, source, hardware.nodes.size());
  }

  if (top->has("link")) {
    hardware.link = read_link({file.at("link"), source + ": link", kLinkKeys});
  } else if (hardware.nodes.size() > 1) {
    top->refuse("link", R"(several nodes need one, like {"collective_us": 50, "gbs": 8, "cables": 2})");
  }
  if (top->has("pairs")) {
    for (const Json& pair : list_at(file, "pairs", top)) {
      add_pair(hardware, pair, fmt::format("{}: pairs[{}]", source, hardware.pairs.size()));
    }
  }
  if (nodes != 0) hardware.nodes.resize(nodes);
  share_out_buses(hardware);
  return hardware;
}

}  // namespace yoke

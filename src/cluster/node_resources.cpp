#include "cluster/node_resources.h"

#include <algorithm>

#include "cluster/devices.h"

namespace yoke {
namespace {

bool share_processors(const NodeDescription& one, const NodeDescription& other) {
  return one.machine == other.machine && std::ranges::is_permutation(one.processors, other.processors);
}

// Ranks that have the same processors share them out, and are pinned when there is one for each thread.
void assign_threads(std::vector<RankResources>& ranks, std::span<const Node> nodes) {
  std::vector<bool> is_assigned(nodes.size());
  for (size_t first = 0; first < nodes.size(); ++first) {
    if (is_assigned[first]) continue;
    const NodeDescription& machine = nodes[first].description;
    std::vector<size_t> sharers;
    for (size_t rank = first; rank < nodes.size(); ++rank) {
      if (share_processors(machine, nodes[rank].description)) sharers.push_back(rank);
    }
    size_t total = 0;
    for (const size_t rank : sharers) {
      const NodeDescription& node = nodes[rank].description;
      const size_t fair = std::max<size_t>(node.useful_threads / sharers.size(), 1);
      total += ranks[rank].threads = node.resources.threads != 0 ? node.resources.threads : fair;
      is_assigned[rank] = true;
    }
    if (total > machine.processors.size()) continue;
    const int* next = machine.processors.data();
    for (const size_t rank : sharers) {
      ranks[rank].cores.assign(next, next + ranks[rank].threads);
      next += ranks[rank].threads;
    }
  }
}

// Ranks that see the same cards take them in turn.
size_t card_index(std::span<const Node> nodes, size_t rank) {
  const std::vector<Card>& cards = nodes[rank].description.cards;
  const auto sees_them = [&](const Node& other) { return other.description.cards == cards; };
  return cards.empty() ? 0 : std::ranges::count_if(nodes.first(rank), sees_them) % cards.size();
}

MemoryBudget budget_of(const Node& node, const Card& card) {
  const NodeDescription& about = node.description;
  // Containers of one machine with unlike limits have memory of their own.
  const std::string part = about.device_memory != 0 ? card.id : std::to_string(about.host_memory);
  return {.bytes = about.usable_memory(),
          .is_shared = about.resources.memory == 0,
          .pool = about.machine + '/' + part,
          .host = node.is_local() ? "" : node.label(),
          .is_on_device = about.device_memory != 0};
}

}  // namespace

std::vector<RankResources> share_out(std::span<const Node> nodes) {
  std::vector<RankResources> ranks;
  ranks.reserve(nodes.size());
  for (size_t rank = 0; rank < nodes.size(); ++rank) {
    const NodeDescription& about = nodes[rank].description;
    const size_t index = card_index(nodes, rank);
    const Card card = about.cards.empty() ? Card() : about.cards[index];
    ranks.push_back({.device = on_card(about.resources.device, index),
                     .arithmetic = about.arithmetic + '/' + card.name + '/' + about.release,
                     .memory = budget_of(nodes[rank], card)});
  }
  assign_threads(ranks, nodes);
  return ranks;
}

}  // namespace yoke

#include "cluster/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/wire.h"
#include "cluster/calibration_design.h"
#include "cluster/calibration_fit.h"
#include "cluster/calibration_protocol.h"
#include "cluster/node_resources.h"
#include "cluster/ranks.h"

namespace yoke {
namespace calibration {
namespace {

constexpr Seconds kLongestWait{120};

bool is_plausible(double number) { return number > 1e-12 && number < 1e15; }

// Measuring should not take much longer than loading would.
double seconds_for_a_trial(const Program& model) {
  constexpr double kShortest = 0.004, kLongest = 0.04, kBytesForTheLongest = 100e6;
  const auto bytes = static_cast<double>(ProgramCost(model, false).weight_bytes());
  return std::clamp(kLongest * bytes / kBytesForTheLongest, kShortest, kLongest);
}

class Calibration {
 public:
  Calibration(std::span<const Node> nodes, const Program& model, const ClusterOptions& options)
      : nodes_(nodes), options_(options), resources_(share_out(nodes)) {
    for (size_t rank = 0; rank < nodes.size(); ++rank) requests_.push_back(request_for(rank, model));
    const bool has_lone_turns = std::ranges::any_of(requests_, &Request::takes_lone_turn);
    for (Request& request : requests_) request.has_lone_turns = has_lone_turns;
  }

  Hardware run() && {
    ask_ranks();
    Hardware hardware;
    std::vector<std::string> descriptions;
    std::vector<size_t> twins;
    for (size_t rank = 0; rank < nodes_.size(); ++rank) {
      NodeModel& node = hardware.nodes.emplace_back(speeds_of(rank));
      node.availability = findings_[rank].interruptions.availability;
      node.wake_s = std::max(findings_[rank].interruptions.wait_s, hand_over_s());
      descriptions.push_back(fmt::format("{}/{}", resources_[rank].arithmetic, resources_[rank].threads));
      twins.push_back(nodes_[rank].is_local() ? 0 : 1 + rank);
    }
    even_out(hardware.nodes, descriptions, twins);
    for (size_t high = 1; high < nodes_.size(); ++high) {
      for (size_t low = 0; low < high; ++low) hardware.pairs.push_back({low, high, link_between(low, high, hardware)});
    }
    return hardware;
  }

 private:
  std::vector<size_t> ranks_on_machine_of(size_t rank) const {
    std::vector<size_t> ranks;
    for (size_t other = 0; other < nodes_.size(); ++other) {
      if (nodes_[other].description.machine == nodes_[rank].description.machine) ranks.push_back(other);
    }
    return ranks;
  }

  Request request_for(size_t rank, const Program& model) const {
    const RankResources& own = resources_[rank];
    const auto shares_memory = [&](const RankResources& other) { return own.memory.shares_pool_with(other.memory); };
    const size_t sharers = std::max<size_t>(std::ranges::count_if(resources_, shares_memory), 1);
    const std::vector<size_t> neighbours = ranks_on_machine_of(rank);
    const Scale scale{own.threads, own.memory.is_on_device, own.memory.bytes / sharers,
                      std::clamp<size_t>(nodes_[rank].description.preferred_step_tokens, 64, 4096)};
    return {.device = own.device,
            .options = {.precise = options_.precise, .threads = own.threads, .cores = own.cores},
            .probes = design_probes(model, scale),
            .seconds_for_a_trial = seconds_for_a_trial(model),
            .takes_lone_turn = neighbours.size() > 1 && neighbours.front() == rank};
  }

  void ask_ranks() {
    Ranks ranks(nodes_, options_.rank_program, options_.fault_deadline);
    joined_ = ranks.join(nodes_, options_.transport, kLongestWait);
    for (size_t rank = 0; rank < nodes_.size(); ++rank) {
      ranks.send(rank, Calibrate{wire::encode(kProtocolVersion, requests_[rank])});
    }
    for (const Calibrated& answer : ranks.await_all<Calibrated>()) {
      findings_.push_back(wire::decode<Findings>(kProtocolVersion, answer.findings));
      if (!are_sound(findings_.size() - 1)) {
        fail("{} gave timings that make no sense; name the layout and --shares, so that nothing is measured",
             nodes_[findings_.size() - 1].label());
      }
    }
  }

  bool are_sound(size_t rank) const {
    const Request& request = requests_[rank];
    const auto fits_trial = [&](const Timing& timing, size_t most_tokens) {
      return timing.tokens >= 1 && timing.tokens <= most_tokens && is_plausible(timing.together_s) &&
             (!request.takes_lone_turn || is_plausible(timing.alone_s));
    };
    const auto fits_probe = [&](const std::vector<Timing>& timings, const Probe& probe) {
      return std::ranges::equal(timings, probe.trials, fits_trial);
    };
    const auto [availability, wait_s] = findings_[rank].interruptions;
    if (!is_plausible(availability) || availability > 1 || !is_plausible(1 + wait_s)) return false;
    const std::vector<ExchangeSpeed>& links = findings_[rank].links;
    if (links.size() != nodes_.size() || joined_[rank].links.size() + 1 != nodes_.size()) return false;
    return std::ranges::equal(findings_[rank].timings, request.probes, fits_probe) &&
           is_plausible(1 + findings_[rank].extra_peer_s) && is_plausible(1 + findings_[rank].relay_s) &&
           std::ranges::all_of(std::span(links).subspan(rank + 1), [](const ExchangeSpeed& link) {
             return is_plausible(link.small_s) && is_plausible(1 + link.paced_s) && is_plausible(link.bytes_per_s) &&
                    is_plausible(1 + link.burst_bytes);
           });
  }

  // What one rank of a machine gains by working alone, the others gain too.
  double seconds_alone(size_t rank, size_t probe, size_t trial) const {
    const std::vector<size_t> neighbours = ranks_on_machine_of(rank);
    const Timing& seen = findings_[neighbours.front()].timings[probe][trial];
    return findings_[rank].timings[probe][trial].together_s *
           (neighbours.size() == 1 ? 1 : seen.alone_s / seen.together_s);
  }

  // What each rank adds to a round of the relay besides its Step and its message.
  double hand_over_s() const {
    double rest = findings_.front().relay_s;
    for (size_t rank = 0; rank < nodes_.size(); ++rank) {
      const auto [low, high] = std::minmax({rank, (rank + 1) % nodes_.size()});
      rest -= seconds_alone(rank, kRelayedProbe, 0) + findings_[low].links[high].small_s;
    }
    return std::max(rest, 0.0) / static_cast<double>(nodes_.size());
  }

  NodeModel speeds_of(size_t rank) const {
    const std::vector<size_t> neighbours = ranks_on_machine_of(rank);
    std::vector<Observation> together, alone;
    const std::vector<Probe>& probes = requests_[rank].probes;
    for (size_t probe = 0; probe < probes.size(); ++probe) {
      for (size_t trial = 0; trial < probes[probe].trials.size(); ++trial) {
        const Timing& own = findings_[rank].timings[probe][trial];
        const StepShape step{1, static_cast<double>(own.position), static_cast<double>(own.tokens)};
        together.push_back({probes[probe], step, own.together_s});
        alone.push_back({probes[probe], step, seconds_alone(rank, probe, trial)});
      }
    }
    if (neighbours.size() == 1) return {.speed = fit_speed(together, options_.precise)};
    return {.speed = fit_speed(alone, options_.precise),
            .bus = nodes_[rank].description.machine,
            .crowded_speed = fit_speed(together, options_.precise)};
  }

  // Whether a rank reaches another peer through a device that it uses for this one.
  bool shares_a_device(size_t rank, const PeerLink& link) const {
    return std::ranges::any_of(joined_[rank].links, [&](const PeerLink& other) {
      return other.peer != link.peer && !link.cables.empty() &&
             std::ranges::count(other.cables, link.cables.front().local_device, &LinkPath::local_device) != 0;
    });
  }

  LinkModel link_between(size_t low, size_t high, const Hardware& hardware) const {
    const ExchangeSpeed& speed = findings_[low].links[high];
    const PeerLink& link = joined_[low].links[high - 1];
    const size_t cables = std::max<size_t>(link.cables.size(), 1);
    // A device hands its values to the host and takes them back, which costs about an operation each way.
    const double hand_offs_s =
        2 * std::max(hardware.nodes[low].speed.operation_s, hardware.nodes[high].speed.operation_s);
    return {.collective_s = std::max(speed.small_s, speed.paced_s) + hand_offs_s,
            .extra_peer_s = findings_.front().extra_peer_s,
            .message_s = speed.small_s,
            .cable_bytes_per_s = speed.bytes_per_s / static_cast<double>(cables),
            .cables = cables,
            .is_switched = link.cables.empty() || shares_a_device(low, link),
            .burst_bytes = speed.burst_bytes};
  }

  std::span<const Node> nodes_;
  const ClusterOptions& options_;
  std::vector<RankResources> resources_;
  std::vector<Request> requests_;
  std::vector<Joined> joined_;
  std::vector<Findings> findings_;
};

}  // namespace
}  // namespace calibration

void calibrate(std::span<Node> nodes, const Program& model, const ClusterOptions& options) {
  const auto hardware = std::make_shared<const Hardware>(calibration::Calibration(nodes, model, options).run());
  for (size_t index = 0; index < nodes.size(); ++index) {
    nodes[index].hardware = hardware;
    nodes[index].hardware_index = index;
  }
}

void even_out(std::span<NodeModel> nodes, std::span<const std::string> descriptions, std::span<const size_t> twins) {
  constexpr double kNoise = 1.35;
  std::vector<double> merits;
  for (const NodeModel& node : nodes) {
    const NodeSpeed& speed = node.crowded_speed ? *node.crowded_speed : node.speed;
    merits.push_back(std::sqrt(speed.read_bytes_per_s * speed.matmul_flops_per_s));
  }
  std::vector<size_t> left(nodes.size());
  std::iota(left.begin(), left.end(), size_t{0});
  std::ranges::stable_sort(left, std::greater(), [&](size_t node) { return merits[node]; });
  while (!left.empty()) {
    std::vector<size_t> alike, others;
    for (const size_t node : left) {
      const bool is_twin = std::ranges::any_of(alike, [&](size_t each) { return twins[each] == twins[node]; });
      const bool is_near = merits[node] * kNoise >= merits[left.front()];
      (descriptions[node] == descriptions[left.front()] && (is_twin || is_near) ? alike : others).push_back(node);
    }
    const NodeModel middle = nodes[alike[alike.size() / 2]];  // NOLINT(performance-*): the loop changes it.
    // Only a machine's first node is timed alone. The others' speeds alone are worked out from three noisy timings.
    const size_t first = std::ranges::min(alike);
    const NodeSpeed alone = nodes[first].crowded_speed ? nodes[first].speed : middle.speed;
    for (const size_t node : alike) {
      // Each keeps its own company: one that is alone on its machine works at the same speed beside the others.
      NodeModel& own = nodes[node];
      const NodeSpeed& among_others = middle.crowded_speed ? *middle.crowded_speed : middle.speed;
      own.speed = own.crowded_speed ? alone : among_others;
      if (own.crowded_speed) own.crowded_speed = among_others;
      own.availability = middle.availability, own.wake_s = middle.wake_s;
    }
    left = std::move(others);
  }
}

}  // namespace yoke

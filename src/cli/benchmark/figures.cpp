// From the ranks' accounts to the figures of a Result.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cli/benchmark/trials.h"
#include "cluster/energy/usage.h"
#include "plan/hardware.h"

namespace yoke::cli::benchmark {
namespace {

// The pages and the recurrent state that a trial fills.
uint64_t cache_bytes(const ProgramCost& cost, const StepLimits& limits, Sizes sizes) {
  uint64_t bytes = sizes.batch * cost.state_bytes();
  const size_t pages = sizes.batch * divide_up(sizes.prompt + sizes.generated - 1, kPageTokens);
  for (const PagePool pool : {PagePool::full, PagePool::window}) {
    bytes += std::min(pages, limits.pages[static_cast<size_t>(pool)]) * cost.page_bytes(pool);
  }
  return bytes;
}

size_t mean_context(Sizes sizes) { return sizes.prompt + sizes.generated / 2; }

bool hides_exchanges(std::string_view device) {
  return std::ranges::any_of(std::array{", NCCL", ", ring", ", jaccl"},
                             [&](const char* way) { return device.find(way) != std::string_view::npos; });
}

TimeSplit split_time(std::span<const Trial> trials, size_t rank, size_t phase) {
  const auto count = static_cast<double>(trials.size());
  TimeSplit mean;
  for (const Trial& trial : trials) {
    const PhaseAccount& account = trial.ranks[rank].account.phases[phase];
    const auto boundaries = trial.boundaries();
    const double busy_s = account.computing_s + account.exchanging_s;
    mean.computing_s += account.computing_s / count;
    mean.exchanging_s += account.exchanging_s / count;
    mean.waiting_s += std::max(boundaries[phase + 1] - boundaries[phase] - busy_s, 0.0) / count;
    mean.exchanges += static_cast<double>(account.exchanges) / count;
    mean.bytes_sent += static_cast<double>(account.bytes_sent) / count;
  }
  return mean;
}

// A pipeline cuts the batch into groups, and reads its weights once for each.
std::optional<double> decode_read_rate(const ProgramCost& cost, Sizes sizes, uint64_t steps, double seconds) {
  if (steps == 0) return std::nullopt;
  const size_t sequences = std::max<size_t>((sizes.tokens_in(1) + steps / 2) / steps, 1);
  return cost.decode_bytes(mean_context(sizes), sequences) * static_cast<double>(steps) / seconds;
}

// As the node can read it beside the ranks that work at the same time.
std::optional<double> measured_bandwidth(const Deployment& deployment, size_t rank) {
  const Node& node = deployment.nodes[rank];
  if (!node.hardware) return std::nullopt;
  const NodeModel& model = node.hardware->nodes[node.hardware_index];
  const Range team = deployment.loads[rank].share.team;
  size_t sharers = 0;
  // The rest of a lone share's team does not exist.
  for (size_t member = team.begin; member < std::min(team.end, deployment.nodes.size()); ++member) {
    sharers += size_t{node.hardware->nodes[deployment.nodes[member].hardware_index].bus == model.bus};
  }
  const double rate = (sharers > 1 ? model.crowded_speed.value_or(model.speed) : model.speed).read_bytes_per_s;
  return rate > 0 ? std::optional(rate) : std::nullopt;
}

std::vector<Energy::Sensor> name_sensors(const energy::Tracks& tracks, std::span<const Report> ranks) {
  std::vector<Energy::Sensor> sensors;
  for (const EnergyTrack* track : tracks) {
    Energy::Sensor& sensor = sensors.emplace_back(Energy::Sensor{track->name, track->covers});
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (std::ranges::count(ranks[rank].account.energy, track->id, &EnergyTrack::id) != 0) {
        sensor.ranks.push_back(rank);
      }
    }
  }
  return sensors;
}

Energy energy_of(std::span<const Trial> trials, Range ranks) {
  const auto add_to_mean = [&](std::optional<double>& mean, std::optional<double> value) {
    mean = mean && value ? std::optional(*mean + *value / static_cast<double>(trials.size())) : std::nullopt;
  };
  Energy used{.joules = 0, .peak_watts = 0, .phase_joules = {0, 0}};
  for (const Trial& trial : trials) {
    const energy::Tracks tracks = energy::tracks_to_count(std::span(trial.ranks).subspan(ranks.begin, ranks.size()));
    const auto moments = trial.boundaries();
    // A sensor that stopped between two trials would leave a mean of unlike things.
    if (&trial != &trials.front() && tracks.size() != used.sensors.size()) return {};
    used.sensors = name_sensors(tracks, trial.ranks);
    add_to_mean(used.joules, energy::joules_between(tracks, moments.front(), moments.back()));
    for (size_t phase = 0; phase < kPhases; ++phase) {
      add_to_mean(used.phase_joules[phase], energy::joules_between(tracks, moments[phase], moments[phase + 1]));
    }
    const std::optional<double> peak = energy::peak_watts_between(tracks, moments.front(), moments.back());
    used.peak_watts = used.peak_watts && peak ? std::max(used.peak_watts, peak) : std::nullopt;
  }
  return used;
}

NodeResult describe_node(const Deployment& deployment, size_t rank, Sizes sizes, std::span<const Trial> trials) {
  const ProgramCost& cost = deployment.costs[rank];
  const Report& last = trials.back().ranks[rank];
  NodeResult node{.host = deployment.hosts[rank],
                  .device = last.device,
                  .transport = last.transport,
                  .layers = deployment.loads[rank].share.layers,
                  .weight_bytes = cost.weight_bytes(),
                  .cache_bytes = cache_bytes(cost, deployment.limits, sizes),
                  .peak_memory_bytes = last.peak_memory_bytes,
                  .bytes_sent = last.bytes_sent,
                  .expert_bytes_sent = last.expert_bytes_sent,
                  .hides_exchanges = hides_exchanges(last.device),
                  .phases = {split_time(trials, rank, 0), split_time(trials, rank, 1)},
                  .bandwidth_bytes_per_s = measured_bandwidth(deployment, rank),
                  .energy = energy_of(trials, {rank, rank + 1})};
  if (last.account.device_memory_bytes != 0) node.device_memory_bytes = last.account.device_memory_bytes;
  node.read_bytes_per_s = decode_read_rate(cost, sizes, last.account.phases[1].steps, node.phases[1].total_s());
  return node;
}

// Each remark once, with the nodes that it is about unless that is all of them.
std::vector<std::string> note_nodes(const Result& result, std::span<const Report> ranks) {
  std::map<std::string, std::vector<size_t>> remarks;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Account& account = ranks[rank].account;
    if (result.nodes[rank].hides_exchanges) {
      remarks["The device exchanges by its own means, so that time counts as computing and its bytes are not counted"]
          .push_back(rank);
    }
    for (const std::string& note : account.energy_notes) remarks["Energy: " + note].push_back(rank);
    if (account.energy.empty()) {
      remarks["Energy is not given, since no sensor can be read (NVML, powercap, hwmon or powermetrics)"].push_back(
          rank);
    }
    if (account.is_trace_cut) remarks["The trace lacks the end of the trial; use fewer tokens"].push_back(rank);
  }
  std::vector<std::string> notes;
  notes.reserve(remarks.size());
  for (const auto& [remark, about] : remarks) {
    notes.push_back(about.size() == ranks.size() ? remark + '.'
                                                 : fmt::format("Node {}: {}.", fmt::join(about, ", "), remark));
  }
  return notes;
}

}  // namespace

void add_figures(Result& result, const Deployment& deployment, std::span<const Trial> trials) {
  const Sizes sizes = result.sizes;
  const auto batch = static_cast<double>(sizes.batch);
  result.stages = deployment.plan.stages.size();
  result.step_tokens = deployment.limits.tokens;
  for (const Trial& trial : trials) result.trials.push_back(trial.timing);
  for (size_t rank = 0; rank < deployment.costs.size(); ++rank) {
    const ProgramCost& cost = deployment.costs[rank];
    // Weights that every share repeats earn a lone share nothing.
    const ProgramCost& counted = deployment.undivided_cost ? *deployment.undivided_cost : cost;
    result.bytes_per_token +=
        counted.decode_bytes(mean_context(sizes), sizes.batch) / batch / static_cast<double>(result.share_of);
    result.prefill_flops += cost.prefill_flops(sizes.prompt) * batch;
    result.nodes.push_back(describe_node(deployment, rank, sizes, trials));
  }
  result.energy = energy_of(trials, {0, result.nodes.size()});

  result.notes = note_nodes(result, trials.back().ranks);
  for (size_t phase = 0; phase < kPhases; ++phase) {
    const auto is_too_short = [&](const NodeResult& node) {
      return !node.energy.sensors.empty() && !node.energy.phase_joules[phase];
    };
    if (sizes.tokens_in(phase) == 0 || std::ranges::none_of(result.nodes, is_too_short)) continue;
    result.notes.push_back(fmt::format("The {} is too short for the sensor to measure its energy; raise {}.",
                                       kPhaseNames[phase], phase == 0 ? "-p" : "-g"));
  }
}

}  // namespace yoke::cli::benchmark

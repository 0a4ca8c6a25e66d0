#include "server/descriptions.h"

#include <fmt/chrono.h>

#include <array>

#include "base/json.h"
#include "cluster/deployment.h"

namespace yoke::server {
namespace {

using State = Health::State;

Json model_entry(const ModelCard& card) {
  return {{"id", card.name},
          {"object", "model"},
          {"created", card.created},
          {"owned_by", "yoke"},
          // Clients look for the limit under vLLM's, OpenRouter's or Anthropic's name.
          {"max_model_len", card.context},
          {"context_length", card.context},
          {"max_input_tokens", card.context},
          {"type", "model"},
          {"display_name", card.name},
          {"created_at", fmt::format("{:%FT%T}Z", fmt::gmtime(card.created))},
          {"lifecycle", "active"}};
}

const char* status_text(State state) {
  constexpr std::array kNames = {"loading", "ok", "recovering", "draining", "failed"};
  return kNames.at(static_cast<size_t>(state));
}

Json span_of(Range range) { return Json::array({range.begin, range.end}); }

void add_gauges(Json& node, const Gauges& gauges) {
  const auto if_known = [](uint64_t bytes) { return bytes != 0 ? Json(bytes) : Json(); };
  node.update({{"memory_bytes", if_known(gauges.memory_bytes)},
               {"device_memory_bytes", if_known(gauges.device_memory_bytes)},
               {"bytes_sent", gauges.bytes_sent},
               {"power", Json::array()}});
  for (const auto& [sensor, covers, is_whole_machine, watts] : gauges.power) {
    node["power"].push_back(
        {{"sensor", sensor}, {"covers", covers}, {"whole_machine", is_whole_machine}, {"watts", watts}});
  }
}

// Each pair once, from its lower rank.
Json describe_links(const ClusterStatus& cluster) {
  const std::vector<size_t>& node_of = cluster.deployment->offered_as;
  const auto is_rank = [&](uint64_t rank) { return rank < node_of.size(); };
  Json links = Json::array();
  for (size_t node = 0; node < cluster.members.size(); ++node) {
    for (const PeerLink& link : cluster.members[node].links) {
      if (!is_rank(link.peer) || link.peer < cluster.members[node].rank) continue;
      Json cables = Json::array(), relays = Json::array();
      for (const LinkPath& path : link.cables) {
        cables.push_back({{"transport", path.transport},
                          {"devices", Json::array({path.local_device, path.remote_device})},
                          {"latency_s", path.latency_s != 0 ? Json(path.latency_s) : Json()},
                          {"bytes_per_s", path.bytes_per_s != 0 ? Json(path.bytes_per_s) : Json()}});
      }
      for (const uint64_t relay : link.relays) {
        if (is_rank(relay)) relays.push_back(node_of[relay]);
      }
      links.push_back(
          {{"nodes", {node, node_of[link.peer]}}, {"cables", std::move(cables)}, {"relays", std::move(relays)}});
    }
  }
  return links;
}

Json describe_activity(const Counters& counters) {
  return {{"running_requests", counters.running_requests},
          {"queued_requests", counters.queued_requests},
          {"prompt_tokens", counters.prompt_tokens},
          {"cached_tokens", counters.cached_tokens},
          {"generated_tokens", counters.generated_tokens},
          {"guessed_tokens", counters.guesses.checked},
          {"accepted_tokens", counters.guesses.right},
          {"cache_used_tokens", counters.used_pages * kPageTokens},
          {"cache_capacity_tokens", counters.pages * kPageTokens}};
}

Json describe_member(const ClusterStatus::Member& member, const Deployment& deployment) {
  constexpr std::array kStates = {"loading", "ready", "unused", "lost"};
  Json node = {{"rank", nullptr},         {"host", member.host},
               {"device", member.device}, {"state", kStates.at(static_cast<size_t>(member.state))},
               {"layers", span_of({})},   {"share", 0},
               {"weight_bytes", 0}};
  if (const std::optional<size_t> rank = member.rank) {
    node.update({{"rank", *rank},
                 {"layers", span_of(deployment.loads[*rank].share.layers)},
                 {"share", deployment.plan.proportions[*rank]},
                 {"weight_bytes", deployment.costs[*rank].weight_bytes()}});
  }
  add_gauges(node, member.gauges);
  if (!member.reason.empty()) node["reason"] = member.reason;
  return node;
}

Json describe_fault(const ClusterStatus::PastFault& fault) {
  return {{"time", fmt::format("{:%FT%T}Z", fmt::gmtime(fault.time))},
          {"kind", name_of(fault.kind)},
          {"node", fault.node ? Json(*fault.node) : Json()},
          {"message", fault.message}};
}

}  // namespace

std::string describe_model(const ModelCard& card) { return dump_json(model_entry(card)); }

std::string describe_models(const ModelCard& card) {
  return dump_json({{"object", "list"},
                    {"data", Json::array({model_entry(card)})},
                    // Codex looks for this array. With no entry, it keeps to its own instructions and settings.
                    {"models", Json::array()},
                    {"has_more", false},
                    {"first_id", card.name},
                    {"last_id", card.name}});
}

std::string describe_health(const Health& health) {
  Json body = {{"status", status_text(health.state)}};
  if (health.state != State::ok) body["reason"] = health.reason;
  return dump_json(body);
}

std::string describe_cluster(const ClusterStatus& cluster, const Counters& counters, const ModelCard& card,
                             const Health& health) {
  const Deployment& deployment = *cluster.deployment;
  Json nodes = Json::array(), stages = Json::array(), faults = Json::array();
  for (const ClusterStatus::Member& member : cluster.members) nodes.push_back(describe_member(member, deployment));
  for (const ClusterStatus::PastFault& fault : cluster.recent_faults) faults.push_back(describe_fault(fault));
  for (const Plan::Stage& stage : deployment.plan.stages) {
    Json ranks = Json::array();
    for (size_t rank = stage.team.begin; rank < stage.team.end; ++rank) ranks.push_back(deployment.offered_as[rank]);
    stages.push_back({{"layers", span_of(stage.layers)}, {"nodes", std::move(ranks)}});
  }
  const StepLimits& limits = deployment.limits;
  return dump_json(
      {{"version", 1},
       {"model", card.name},
       {"status", status_text(health.state)},
       {"nodes", std::move(nodes)},
       {"links", describe_links(cluster)},
       {"activity", describe_activity(counters)},
       {"faults", std::move(faults)},
       {"plan", {{"stages", std::move(stages)}, {"context", limits.context}, {"sequences", limits.sequences}}}});
}

}  // namespace yoke::server

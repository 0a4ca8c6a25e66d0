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

std::string describe_cluster(const ClusterStatus& cluster, const ModelCard& card, const Health& health) {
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
       {"faults", std::move(faults)},
       {"plan", {{"stages", std::move(stages)}, {"context", limits.context}, {"sequences", limits.sequences}}}});
}

}  // namespace yoke::server

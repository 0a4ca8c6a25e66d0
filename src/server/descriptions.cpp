#include "server/descriptions.h"

#include <fmt/chrono.h>

#include <array>

#include "base/json.h"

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

const char* name_of(State state) {
  constexpr std::array kNames = {"loading", "ok", "draining", "failed"};
  return kNames.at(static_cast<size_t>(state));
}

// The reason for a failure begins with the rank at fault, where there is one. The rest have no work without it.
const char* node_state(size_t rank, const Health& health) {
  if (health.state != State::failed) return health.state == State::loading ? "loading" : "ready";
  if (!health.reason.starts_with("rank ")) return "lost";
  const std::string name = fmt::format("rank {}", rank);
  return health.reason.starts_with(name + ":") || health.reason.starts_with(name + " ") ? "lost" : "unused";
}

Json span_of(Range range) { return Json::array({range.begin, range.end}); }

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
  Json body = {{"status", name_of(health.state)}};
  if (health.state != State::ok) body["reason"] = health.reason;
  return dump_json(body);
}

std::string describe_cluster(const Deployment& deployment, const ModelCard& card, const Health& health) {
  Json nodes = Json::array(), stages = Json::array();
  for (size_t rank = 0; rank < deployment.loads.size(); ++rank) {
    const Load& load = deployment.loads[rank];
    nodes.push_back({{"rank", rank},
                     {"host", deployment.hosts[rank]},
                     {"device", load.device},
                     {"state", node_state(rank, health)},
                     {"layers", span_of(load.share.layers)},
                     {"share", deployment.plan.proportions[rank]},
                     {"weight_bytes", deployment.costs[rank].weight_bytes()}});
  }
  for (const Plan::Stage& stage : deployment.plan.stages) {
    Json ranks = Json::array();
    for (size_t rank = stage.team.begin; rank < stage.team.end; ++rank) ranks.push_back(rank);
    stages.push_back({{"layers", span_of(stage.layers)}, {"nodes", std::move(ranks)}});
  }
  const StepLimits& limits = deployment.limits;
  return dump_json(
      {{"version", 1},
       {"model", card.name},
       {"status", name_of(health.state)},
       {"nodes", std::move(nodes)},
       {"plan", {{"stages", std::move(stages)}, {"context", limits.context}, {"sequences", limits.sequences}}}});
}

}  // namespace yoke::server

// The bodies in which the server describes itself.
#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "cluster/status.h"
#include "engine/events.h"

namespace yoke::server {

struct ModelCard {
  std::string name;
  size_t context = 0;
  std::time_t created = 0;
};

struct Health {
  enum class State : uint8_t { loading, ok, recovering, draining, failed };

  State state = State::loading;
  std::string reason;  // Unless all is well.
};

// These two have both OpenAI's fields and Anthropic's.
std::string describe_model(const ModelCard& card);
std::string describe_models(const ModelCard& card);

std::string describe_health(const Health& health);
std::string describe_cluster(const ClusterStatus& cluster, const Counters& counters, const ModelCard& card,
                             const Health& health);

}  // namespace yoke::server

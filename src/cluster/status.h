// How a cluster is, for those who only look on.
#pragma once

#include <array>
#include <ctime>
#include <memory>
#include <string>
#include <vector>

#include "cluster/fault.h"
#include "cluster/gauges.h"
#include "comm/link_report.h"

namespace yoke {

struct Deployment;

struct ClusterStatus {
  enum class State : uint8_t {
    ready,
    recovering,  // Requests wait.
    down,        // The model does not fit the nodes that are left.
  };
  struct Member {
    enum class State : uint8_t { loading, ready, unused, lost };

    State state = State::loading;
    std::string host, device;
    std::optional<size_t> rank;  // In `deployment`.
    std::string reason;          // For its loss.
    Gauges gauges;
    std::vector<PeerLink> links;  // Their peers and relays are ranks.
  };
  struct PastFault : Fault {
    std::time_t time = 0;
  };

  State state = State::ready;
  std::string reason;                            // Unless it is ready.
  std::shared_ptr<const Deployment> deployment;  // The latest that fitted.
  std::vector<Member> members;                   // All nodes, used or not.
  std::vector<PastFault> recent_faults;          // The latest last.
  std::array<uint64_t, kFaultKinds> faults{};
  uint64_t recoveries = 0;
  double recovering_s = 0;  // Over all of them.
};

// Of a Deployment whose ranks are all in the same state.
ClusterStatus status_of(std::shared_ptr<const Deployment> deployment, ClusterStatus::Member::State state);

}  // namespace yoke

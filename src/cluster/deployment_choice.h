// Between a command's options and the planner: what it is asked, when nodes are measured, and what the user is told.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/deployment.h"
#include "plan/search.h"

namespace yoke {

// Those that `options` offer, within its limits on threads and memory.
std::vector<Node> offered_nodes(const ClusterOptions& options);

// Whether measuring could change the plan by enough to pay for its time.
bool is_worth_measuring(const ClusterOptions& options, uint64_t weight_bytes);

PlannedJob job_of(const ClusterOptions& options, const Workload& workload, size_t model_context);

// Of the nodes of `options`. Only remote ones may be left out, unless this machine is far slower than one of them and
// was not asked for several ranks.
Hardware hardware_for(const ClusterOptions& options);

Wishes wishes_of(const ClusterOptions& options, const Workload& workload);

// The planner's choice with as much room for context as is usually wanted, or with less if that does not fit.
struct Planning {
  Hardware hardware;
  PlannedJob job;
  Choice choice;
};
Planning plan_for(ModelWork& model, const ClusterOptions& options, const Workload& workload);

// For Deployment::summary. `candidate` is one of the planning's.
std::vector<std::string> summarise(const Planning& planning, const Candidate& candidate, bool is_measured);

}  // namespace yoke

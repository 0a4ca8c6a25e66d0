#pragma once

#include "cli/benchmark/result.h"
#include "cli/model_flags.h"

namespace yoke::cli::benchmark {

// Plans for these very sizes, on the first `first_nodes` of the nodes or, with 0, on all. Throws unless they fit.
Deployment plan_run(const ClusterFlags& cluster, ModelSource source, Sizes sizes, size_t first_nodes, LoneShare lone,
                    bool reuses_prompt);

// Has the nodes' speeds measured, unless planning did that. Returns why they cannot be, or nothing.
std::string measure_nodes(Deployment& deployment);

}  // namespace yoke::cli::benchmark

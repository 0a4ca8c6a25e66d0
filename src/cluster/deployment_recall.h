// Measurements vary from start to start, while the weights that nodes keep and a server's cache folder hold for one
// split only. So the last plan is written down, and stays for as long as it is nearly the best.
#pragma once

#include <filesystem>
#include <optional>

#include "cluster/deployment_choice.h"

namespace yoke {

// The last plan of one model, with the same options, on the same nodes. A file that is missing, damaged or cannot be
// written only means that the plan is chosen afresh.
class LastPlan {
 public:
  LastPlan(const std::filesystem::path& folder, const ModelSource& source, const ClusterOptions& options,
           const Workload& workload);

  // With its estimate on today's hardware, if it fits and is within a tenth of the planning's best.
  std::optional<Candidate> if_still_good(ModelWork& model, const Planning& planning) const;
  void replace(const Placement& placement) const;

 private:
  std::filesystem::path path_;
};

}  // namespace yoke

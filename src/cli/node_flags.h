#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "cluster/deployment.h"
#include "cluster/launch/crew.h"
#include "cluster/network/survey.h"

namespace yoke::cli {

// The flags that say which machines, for the commands that run a model and for `doctor`. Nodes that it starts last as
// long as it does.
class NodeFlags {
 public:
  // In a rank of mpirun or srun other than the first, this serves as a node and does not return.
  NodeFlags(Flags& flags, ClusterOptions& options);

  // The nodes on this machine, and then the others, and those that cannot serve.
  Survey survey() const { return survey(/*needs_every_host=*/false); }
  // The same, but throws unless every named node can serve, and discovery found some.
  std::vector<Node> gather() const;
  bool discovers() const { return discovers_; }
  // What --nodes gave, or 0.
  size_t named_count() const { return named_count_; }
  bool names_other_machines() const { return discovers_ || !peers_.empty() || !hostfile_.empty() || crew_; }
  bool has_started_nodes() const { return crew_ != nullptr; }
  bool is_launched() const { return has_started_nodes() && hostfile_.empty(); }

 private:
  Survey survey(bool needs_every_host) const;
  Survey survey_crew(const Roster& roster) const;

  const ClusterOptions& options_;
  std::vector<NamedPeer> peers_;
  size_t named_count_ = 0;
  bool discovers_ = false;
  std::string key_file_, hostfile_;
  mutable std::unique_ptr<Crew> crew_;  // A hostfile's is started by the first survey.
};

inline constexpr std::string_view kNothingDiscovered =
    "--discover found no node that is free and has this key; start `yoke node` on the other machines with a copy of "
    "the key, let UDP port 7720 through their firewalls, or name them with --peers";

}  // namespace yoke::cli

// What `yoke doctor` finds out.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cluster/launch/hostfile.h"
#include "cluster/messages.h"
#include "cluster/network/survey.h"

namespace yoke {

struct Checkup {
  struct Pair {
    size_t from = 0, to = 0;  // The lower rank first.
    PeerLink link;            // As `from` sees it.
    PairSpeed speed;
  };

  struct Sum {
    uint64_t bytes = 0;
    double seconds = 0;
  };

  std::vector<Node> nodes;
  std::vector<Survey::Absentee> absentees;
  std::vector<Pair> pairs;
  std::vector<Sum> sums;
  std::vector<std::string> notices;   // Of the data plane.
  std::vector<std::string> problems;  // What would stop a model from running.
};

// Starts a rank on each node that can serve, and measures their links. What goes wrong is noted, not thrown.
Checkup examine(Survey survey, Transport transport, const std::filesystem::path& rank_program);

// Sentences on what works, but could be better.
std::vector<std::string> advise(const Checkup& checkup);

// Starts the same nodes from this machine. With `names_lead_there`, ssh is given their names and not their addresses.
Hostfile hostfile_for(const Checkup& checkup, bool names_lead_there);

}  // namespace yoke

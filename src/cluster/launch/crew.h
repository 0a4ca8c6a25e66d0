// Nodes that are started for one head and end with it: from --hostfile, by `yoke launch`, or by mpirun or srun.
//
// A command that runs a model, or `yoke doctor`, needs two calls:
//
//   crew = crew_from_environment();                 // First of all, such as in the constructor of its flags.
//   if (!crew && !hostfile.empty()) crew = crew_from_hostfile(hostfile, ...);
//
// With a crew, it goes on as for --peers, with roster().nodes and roster().key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace yoke {

// A running `yoke node --once`.
struct CrewNode {
  std::string name;  // For messages: the hostfile's `ssh`, or the machine's name.
  // Numeric addresses at which it may be reached. On a mesh or ring, some lead nowhere.
  std::vector<std::string> addresses;
  uint16_t port = 0;
  std::vector<std::string> hints;  // For GroupOptions::hints: its `ips` and RDMA devices in the hostfile.
  std::string problem;             // If it could not be started. Then it has only a name.

  void fields(auto& visit) { visit(name, addresses, port, hints, problem); }
};

struct Roster {
  std::string key;              // Made for this run. It takes the place of a key file's text.
  std::vector<CrewNode> nodes;  // In rank order, after the head's own rank. May be empty.
  // Whether the head's machine runs rank 0. False only for a --hostfile that does not list it.
  bool has_local_rank = true;
  std::vector<std::string> local_hints;  // Those of that rank.

  void fields(auto& visit) { visit(key, nodes, has_local_rank, local_hints); }
};

// Keep it for as long as the nodes are in use. They end when it is destroyed, and when their head has gone.
class Crew {
 public:
  virtual ~Crew() = default;
  virtual const Roster& roster() const = 0;
};

// Starts a node over ssh on every host but this machine, and returns when all listen. Their logs appear on standard
// error, labelled. Throws an Error that names the first host to fail, if it `needs_every_host`.
std::unique_ptr<Crew> crew_from_hostfile(const std::filesystem::path& path, bool needs_every_host);

// The crew of a process that `yoke launch` started, or that is rank 0 of several under mpirun or srun. Null otherwise.
//
// In any other rank of such a job this DOES NOT RETURN: it serves as a node, and exits with that node's status. So call
// it before looking for the model, which only rank 0 needs to have.
std::unique_ptr<Crew> crew_from_environment();

}  // namespace yoke

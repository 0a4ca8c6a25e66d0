#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cluster/fault.h"
#include "cluster/messages.h"
#include "cluster/node.h"
#include "cluster/speculation.h"
#include "plan/limits.h"
#include "plan/plan.h"

namespace yoke {

// The first of `team` equal tensor-parallel shares, to be timed alone on one node.
struct LoneShare {
  size_t team = 1;
  Peers peers = Peers::present;
};

// Where and how to run a model.
struct ClusterOptions {
  Layout layout;                                // With 0 stages the planner chooses them, and may leave out nodes.
  std::vector<std::string> devices = {"auto"};  // One for all nodes, or one for each.
  // For each node, unless its owner allows less. 0 shares out its machine's cores, or its memory.
  size_t threads = 0;
  uint64_t memory = 0;
  bool precise = false;
  Transport transport = Transport::automatic;
  std::filesystem::path rank_program;  // The yoke program. Without it, a lone rank runs as a thread.
  // One for each rank, in place of `layout.nodes` ranks with `devices` on this machine.
  std::vector<Node> nodes;
  LoneShare lone_share;
  Seconds fault_deadline = kDefaultFaultDeadline;
  // Whether planning may start ranks to time the nodes, where there is something to choose. Otherwise it goes by the
  // speeds that the nodes carry or, without those, takes them to be alike.
  bool may_measure = false;
  // Whether the nodes were started for this run and, if so, by a launcher that was told how many ranks to make.
  bool are_started = false, uses_every_node = false;
  // The requests to plan for; 0 for typical ones.
  size_t prompt_tokens = 0, generated_tokens = 0;
  size_t promised_context = 0;  // By an earlier plan. A plan that keeps it is preferred to a faster one.
  Speculation speculation;
};

// Everything decided before a rank starts.
struct Deployment {
  ModelShape shape;
  Plan plan;
  StepLimits limits;
  std::vector<ProgramCost> costs;  // For each rank.
  std::vector<Load> loads;         // For each rank.
  std::vector<std::string> hosts;  // For each rank, the name of its machine.
  std::vector<Node> nodes;         // For each rank.
  Transport transport = Transport::automatic;
  std::filesystem::path rank_program;
  std::optional<ProgramCost> undivided_cost;  // Of the layers that a LoneShare is a part of.

  // What it was planned from. `options.nodes` are all that were offered, used or not. Planning again with some of them
  // measures nothing.
  ModelSource source;
  ClusterOptions options;
  Workload workload;
  std::vector<size_t> offered_as;    // For each rank, its index in `options.nodes`.
  std::vector<std::string> summary;  // Lines for the user on what was chosen and why. None if there was no choice.

  // Throws unless a sequence of so many tokens fits the context.
  void require_context(size_t tokens, std::string_view what) const;
};

// Checks the checkpoint against its config, plans the split and sees that it fits in memory.
Deployment plan_deployment(ModelSource source, const ClusterOptions& options, const Workload& workload);

}  // namespace yoke

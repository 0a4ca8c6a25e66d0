#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"

namespace yoke {

// Cuts `units` in the given proportions and returns the n + 1 boundaries. Nobody goes without while there are enough.
std::vector<size_t> apportion(size_t units, std::span<const double> proportions);

enum class ExpertPlacement : uint8_t {
  automatic,  // The block decides.
  whole,      // Each expert on one rank.
  split,      // Each expert's intermediate width over the team.
};

// A share can be timed without the rest of its team. Its sums are then its own terms, and a gathered row is its own
// part repeated. A GPU still hands them to the host and back, unless told not to.
enum class Peers : uint8_t { present, absent, absent_without_hand_offs };

// What proposes tokens on the last stage, split over its team as the model is.
enum class DrafterKind : uint8_t { none, prediction_head, draft_model };

// One rank's part of a model. The default is the whole width on one rank.
struct Share {
  size_t rank = 0;
  Range layers;
  Range team{0, 1};                    // The ranks that split the width of these layers.
  std::vector<double> proportions{1};  // One for each member of the team.
  Range previous_team, next_team;      // The neighbouring stages; empty at the two ends of the pipeline.
  ExpertPlacement experts = ExpertPlacement::automatic;
  // Whether the members of the team get the same bits from the same inputs. Unlike devices do not, so there the first
  // member alone makes discrete choices, and shares them.
  bool team_rounds_alike = true;
  Peers peers = Peers::present;
  DrafterKind drafter = DrafterKind::none;

  void fields(auto& visit) {
    visit(rank, layers, team, proportions, previous_team, next_team, experts, team_rounds_alike, peers, drafter);
  }

  size_t member() const { return rank - team.begin; }
  bool is_first_stage() const { return previous_team.empty(); }
  bool is_last_stage() const { return next_team.empty(); }

  // The team's boundaries, and this rank's part, when `count` things are split at multiples of `unit`.
  std::vector<size_t> boundaries(size_t count, size_t unit = 1) const;
  Range split(size_t count, size_t unit = 1) const;

  // All members of a team hold the same activations, so each rank of `receivers` listens to just one of `senders`.
  static size_t sender_for(size_t receiver, Range senders, Range receivers) {
    return senders.begin + (receiver - receivers.begin) % senders.size();
  }
};

}  // namespace yoke

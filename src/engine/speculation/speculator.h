#pragma once

#include <span>

#include "engine/batching.h"
#include "engine/cache/prefix_cache.h"
#include "engine/speculation/step_costs.h"

namespace yoke {

struct GuessSources {
  bool lookup = false, drafter = false;
  bool is_fixed = false;  // Whether to guess as much as the limits allow, whatever that brings.
};

// Decides which guesses are worth a row of the next Step, and how many drafts to ask for: those whose chance of saving
// a Step is more than their part of its time.
class Speculator {
 public:
  // What a Step has to spare.
  struct Room {
    const StepLimits& limits;
    size_t vocabulary;
    const PrefixCache& cache;
    size_t pages;  // That nobody has been promised.
  };

  explicit Speculator(GuessSources sources = {}) : sources_(sources) {}

  void add_guesses(std::span<Turn> turns, Room room);
  // Whether the sequence, as one of so many, had better wait for its result than decode ahead of it.
  bool is_promising(Sequence& sequence, size_t sequences) const;
  StepCosts& costs() { return costs_; }

 private:
  // The tokens that a Step is expected to give, and its cost.
  struct Outlook {
    double tokens, cost;
  };

  std::vector<Guess> best_guesses(Sequence& sequence, size_t most) const;
  bool pays(double chance, double added_cost, Outlook outlook) const;
  size_t drafts_to_want(const Sequence& sequence, size_t sequences, size_t most) const;

  GuessSources sources_;
  StepCosts costs_;
};

}  // namespace yoke

// What the user wants of speculation, and what the ranks must load for it.
#pragma once

#include <cstdint>
#include <string_view>

#include "program/share.h"

namespace yoke {

class Model;
struct ModelSource;
class WeightSource;

struct Speculation {
  // Automatically, guesses come from look-up and from the draft model or, without one, from any prediction head.
  enum class Mode : uint8_t { off, automatic, lookup, prediction_head };

  Mode mode = Mode::off;
  size_t fixed_guesses = 0;  // In every Step, and from one source. 0 adapts their number.

  // As --speculate spells it. Throws a UsageError.
  static Mode parse_mode(std::string_view text);
  size_t most_guesses(bool has_recurrent_state) const;
};

// Throws if what was asked for by name cannot be had. `weights` are those of `source`, with any draft model's.
DrafterKind choose_drafter(const Speculation& speculation, const ModelSource& source, const Model& model,
                           const WeightSource& weights);

}  // namespace yoke

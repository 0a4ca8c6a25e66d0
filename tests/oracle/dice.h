#pragma once

#include <cstddef>
#include <cstdint>

#include "base/hash.h"

namespace yoke {

// Seeded random numbers that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed = 0) : key_(random_bits(seed, 0)) {}

  size_t below(size_t count) { return random_bits(key_, rolls_++) % count; }
  size_t from_to(size_t least, size_t most) { return least + below(most - least + 1); }
  float between(float least, float most) { return least + (most - least) * 0x1p-24F * below(1 << 24); }

 private:
  uint64_t key_, rolls_ = 0;
};

}  // namespace yoke

#pragma once

#include <functional>

#include "oracle/dice.h"
#include "oracle/memory_weights.h"
#include "program/builder.h"
#include "unit/cpu/comparison.h"

namespace yoke {

// A small Program around one operation. Embeddings feed it, and its output is read back as logits.
class Trial {
 public:
  // The rows of an input's table. Scripts draw their tokens below this.
  static constexpr size_t kTokens = 61;

  Value input(const MatrixBlock& table, size_t first_token = 0);
  Value input(size_t width, const std::function<float(size_t token, size_t column)>& value);
  // From -1 to 1.
  Value random_input(size_t width);
  // Multiples of 1/128 with ±127/128 in every 16, which BF16 and 8-bit blocks hold exactly.
  Value exact_input(size_t width);

  // Its rows have a length from 0.5 to 1. A quantised one has every code, and scales that vary by 30 times.
  MatrixBlock random_matrix(WeightFormat format, size_t rows, size_t columns);
  MatrixId matrix(const MatrixBlock& block);
  VectorId random_vector(size_t size, float least, float most);

  void check(Value out, const Script& script, double fast_tolerance = kTight) const;
  Program program_that_returns(Value out) const;

  Dice dice;
  MemoryWeights weights;
  ProgramBuilder builder{weights, Share()};
};

// One sequence for a Trial, in Steps of so many tokens.
inline Script chunks(const std::vector<size_t>& counts) { return Script(Trial::kTokens).add_chunks(counts); }

}  // namespace yoke

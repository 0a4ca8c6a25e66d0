#pragma once

#include <span>
#include <string>
#include <vector>

#include "program/operations.h"
#include "program/share.h"
#include "program/step.h"
#include "program/weights.h"

namespace yoke {

// A value has a row for each token of the Step or, after PickRows, for each output that it wants.
enum class Rows : uint8_t { tokens, outputs };

struct ValueType {
  size_t width;
  Rows rows;
};

// Pair i of a head turns by position * frequencies[i], and is scaled by `amplitude`. The pairs are (i, i + n) for n
// frequencies, or (2i, 2i + 1) if `adjacent`. Columns past the first 2n pass unchanged.
struct Rotation {
  std::vector<float> frequencies;
  float amplitude = 1;
  bool adjacent = false;

  bool operator==(const Rotation&) const = default;
};

// What one rank computes for a Step of any number of tokens. It holds no weights, only their names and slices.
struct Program {
  Share share;
  std::vector<Operation> operations;
  std::vector<ValueType> values;
  std::vector<WeightSlice> matrices;
  std::vector<VectorSlice> vectors;
  std::vector<Rotation> rotations;
  size_t drafter_operations = 0;  // So many of the last ones. They share weights with the others, but no value.

  const ValueType& operator[](Value id) const { return values[static_cast<size_t>(id)]; }
  const WeightSlice& operator[](MatrixId id) const { return matrices[static_cast<size_t>(id)]; }
  const VectorSlice& operator[](VectorId id) const { return vectors[static_cast<size_t>(id)]; }
  const Rotation& operator[](RotationId id) const { return rotations[static_cast<size_t>(id)]; }

  Range indices_of(ProgramPart part) const;
  std::span<const Operation> operations_of(ProgramPart part) const;
  // The weights that it has any part of, each once.
  std::vector<WeightSpec> weight_specs() const;
};

inline constexpr std::array kBothParts = {ProgramPart::model, ProgramPart::drafter};

}  // namespace yoke

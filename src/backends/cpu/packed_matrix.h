#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/mapping.h"
#include "backends/cpu/thread_pool.h"
#include "program/weights.h"

namespace yoke::cpu {

// A weight slice in panels, padded with zero rows to whole tiles. The panels form four equal runs, and tile i is
// panel i of each run, so that a thread working through tiles reads four long streams.
struct PackedMatrix {
  const FormatKernels* format;
  size_t rows, columns;
  size_t tiles, steps;  // Steps in a panel.
  bool is_router;       // Its activations are never rounded: a near tie would pick another expert.
  std::byte* panels;
  float* row_scales;  // [rows], including the format's unit.

  size_t panel_bytes() const { return steps * format->step_bytes; }
  size_t run_bytes() const { return tiles * panel_bytes(); }
  size_t padded_columns() const { return round_up(steps * format->step_columns, Int8Block::kColumns); }

  // Writes one row's `columns` values. `scratch` holds kRowScratchBytes.
  void read_row(size_t row, size_t lanes, std::byte* scratch, float* out) const;
  static constexpr size_t kRowScratchBytes = 256 * kMaxLanes * sizeof(float);
};

// Reads and repacks slices, a band of rows at a time on every thread, into one mapping.
class PackedMatrices {
 public:
  PackedMatrices(std::span<const WeightSlice> slices, const WeightSource& source, const Kernels& kernels,
                 ThreadPool& pool);

  const PackedMatrix& operator[](size_t index) const { return matrices_[index]; }

 private:
  std::vector<PackedMatrix> matrices_;
  Mapping memory_;
};

}  // namespace yoke::cpu

#include "backends/cpu/packed_matrix.h"

#include <algorithm>

#include "base/error.h"

namespace yoke::cpu {
namespace {

// Values read at once: enough for large reads, few enough to stay in cache while they are converted and packed.
constexpr size_t kBandValues = 1 << 17;

size_t stored_bytes(const PackedMatrix& matrix) {
  return kTilePanels * matrix.run_bytes() + round_up(matrix.rows * sizeof(float), kCacheLine);
}

void pack_band(const PackedMatrix& matrix, const MatrixBlock& band, size_t first_row, size_t lanes) {
  for (size_t i = 0; i < band.rows; ++i) {
    const size_t row = first_row + i;
    matrix.format->pack(*matrix.format, band, i, row % lanes, matrix.panels + row / lanes * matrix.panel_bytes());
    matrix.row_scales[row] = band.row_scales[i] * matrix.format->unit;
  }
}

}  // namespace

void PackedMatrix::read_row(size_t row, size_t lanes, std::byte* scratch, float* out) const {
  const auto* expanded = reinterpret_cast<const float*>(scratch);
  const size_t steps_at_once = kRowScratchBytes / (format->step_columns * lanes * sizeof(float));
  for (size_t step = 0; step < steps; step += steps_at_once) {
    const size_t count = std::min(steps_at_once, steps - step), first = step * format->step_columns;
    format->expand_to_f32(*format, panels + row / lanes * panel_bytes() + step * format->step_bytes, count, scratch);
    for (size_t k = 0; k < std::min(count * format->step_columns, columns - first); ++k) {
      out[first + k] = expanded[k * lanes + row % lanes] * row_scales[row];
    }
  }
}

PackedMatrices::PackedMatrices(std::span<const WeightSlice> slices, const WeightSource& source, const Kernels& kernels,
                               ThreadPool& pool) {
  size_t bytes = 0;
  std::vector<size_t> band_rows, bands_before = {0};
  for (const WeightSlice& slice : slices) {
    const FormatKernels* format = kernels.for_format(slice.format);
    if (format == nullptr)
      fail("tensor {} is {}, which the CPU back end cannot run", slice.spec.name, slice.format.name());
    const size_t rows = slice.row_count(), columns = slice.columns.size();
    matrices_.push_back({format, rows, columns, divide_up(rows, kTilePanels * kernels.lanes),
                         divide_up(columns, format->step_columns), slice.spec.role == WeightRole::router});
    bytes += stored_bytes(matrices_.back());
    band_rows.push_back(round_up(divide_up(kBandValues, columns), kernels.lanes));
    bands_before.push_back(bands_before.back() + divide_up(rows, band_rows.back()));
  }

  memory_ = Mapping(bytes);
  std::byte* next = memory_.data();
  for (PackedMatrix& matrix : matrices_) {
    matrix.panels = next;
    matrix.row_scales = reinterpret_cast<float*>(next + kTilePanels * matrix.run_bytes());
    next += stored_bytes(matrix);
  }

  pool.run([&](size_t /*thread*/) {
    for (size_t band = pool.claim(), index = 0; band < bands_before.back(); band = pool.claim()) {
      while (band >= bands_before[index + 1]) ++index;
      const size_t first = (band - bands_before[index]) * band_rows[index];
      const Range rows{first, std::min(first + band_rows[index], matrices_[index].rows)};
      pack_band(matrices_[index], slices[index].read(source, rows), first, kernels.lanes);
    }
  });
}

}  // namespace yoke::cpu

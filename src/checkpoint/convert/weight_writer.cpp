#include "checkpoint/convert/weight_writer.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/dialects/read_layout.h"
#include "checkpoint/parallel.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

constexpr size_t kBandValues = 1 << 18;

// Calls use(first row, block) for the bands of `rows`, from several threads.
void for_each_band(const SourceMatrix& matrix, Range rows, const auto& use) {
  const size_t columns = matrix.weight->columns(), height = divide_up(kBandValues, columns);
  run_in_parallel(divide_up(rows.size(), height), [&](size_t band) {
    const size_t first = rows.begin + band * height;
    use(first, read_layout(matrix.layout, *matrix.weight, {first, std::min(first + height, rows.end)}, {0, columns}));
  });
}

// Without `largest`, NVFP4's global scale is one.
MatrixBlock recode(const MatrixBlock& block, const WeightSpec& weight, WeightFormat format,
                   std::optional<float> largest) {
  const float magnitude = largest ? *largest : finite_magnitude(block, weight);
  if (format == kNvfp4 && !largest && magnitude > kNvfp4Range) {
    fail("tensor {} holds {}, past NVFP4's {} without a global scale; choose another format", weight.name, magnitude,
         kNvfp4Range);
  }
  if (format != kF32) return quantize(block, format, largest.value_or(kNvfp4Range));
  MatrixBlock result(kF32, block.rows, block.columns);
  std::vector<float> values(block.columns);
  for (size_t row = 0; row < block.rows; ++row) {
    block.decode_row(row, values);
    std::ranges::copy(std::as_bytes(std::span(values)), &result.codes[row * kF32.code_bytes(block.columns)]);
  }
  return result;
}

}  // namespace

void WeightWriter::write(const ExportedWeight& weight, const ShardWriter& shard) {
  if (weight.copied != nullptr) return copy(*weight.copied, shard);
  for (size_t index = 0; index < weight.matrices.size(); ++index) write_matrix(weight, index, shard);
}

void WeightWriter::copy(const StoredTensor& tensor, const ShardWriter& shard) {
  constexpr uint64_t kPieceBytes = 4 << 20;
  std::vector<std::byte> piece;
  for (uint64_t offset = 0; offset < tensor.bytes; offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, tensor.bytes - offset));
    tensor.file->read(tensor.offset + offset, piece);
    shard.write(tensor.name, offset, piece);
    advance(piece.size());
  }
}

// As when quantising on load, the gate and up halves of a fused expert share one.
float WeightWriter::largest_magnitude(const SourceMatrix& matrix) {
  const size_t height = matrix.weight->height(), first = matrix.rows.begin / height * height;
  const auto [entry, is_new] = magnitudes_.try_emplace({matrix.weight, first}, 0);
  float& largest = entry->second;
  if (is_new) {
    for_each_band(matrix, {first, first + height}, [&](size_t, const MatrixBlock& block) {
      const float magnitude = finite_magnitude(block, *matrix.weight);
      const std::lock_guard lock(mutex_);
      largest = std::max(largest, magnitude);
    });
  }
  return largest;
}

void WeightWriter::write_matrix(const ExportedWeight& weight, size_t index, const ShardWriter& shard) {
  const SourceMatrix& matrix = weight.matrices[index];
  std::optional<float> largest;
  if (weight.is_recoded && weight.global_scales) largest = largest_magnitude(matrix);
  for_each_band(matrix, matrix.rows, [&](size_t first, MatrixBlock block) {
    if (weight.is_recoded) block = recode(block, *matrix.weight, weight.format, largest);
    const size_t row = index * matrix.rows.size() + first - matrix.rows.begin;
    const auto put = [&](const TensorEntry& tensor, std::span<const std::byte> bytes) {
      shard.write(tensor.name, row * (bytes.size() / block.rows), bytes);
      advance(bytes.size());
    };
    put(weight.codes, block.codes);
    if (weight.scales) put(*weight.scales, block.scales);
    if (weight.biases) put(*weight.biases, block.biases);
    if (weight.global_scales && first == matrix.rows.begin) {
      const float value = block.row_scales[0] * (weight.format == kNvfp4 ? kNvfp4Range : 1);
      shard.write(weight.global_scales->name, index * sizeof value, std::as_bytes(std::span(&value, 1)));
      advance(sizeof value);
    }
  });
}

void WeightWriter::advance(uint64_t bytes) {
  if (interrupted_ != nullptr && *interrupted_) fail("the conversion was interrupted, and its files are removed");
  const std::lock_guard lock(mutex_);
  progress_.advance(bytes);
}

}  // namespace yoke

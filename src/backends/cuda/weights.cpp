#include "backends/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include "backends/cuda/kernels/products.h"
#include "base/error.h"
#include "checkpoint/parallel.h"

namespace yoke::cuda {
namespace {

constexpr size_t kAlignment = 256, kBandBytes = size_t{4} << 20;

// Lays the planes of `matrix` out from `base`, which may be null, and returns their size.
size_t lay_out(Matrix& matrix, std::byte* base, int spare_rows = 0) {
  size_t used = 0;
  const auto take = [&](size_t row_bytes) {
    const size_t offset = std::exchange(used, used + round_up((matrix.rows + spare_rows) * row_bytes, kAlignment));
    return base != nullptr ? base + offset : nullptr;
  };
  matrix.codes = take(matrix.pitch);
  matrix.scales = take(matrix.scale_pitch);
  matrix.biases = take(matrix.format.has_biases() ? matrix.scale_pitch : 0);
  matrix.row_scales = reinterpret_cast<float*>(take(sizeof(float)));
  return used;
}

Matrix row_by_row(WeightFormat format, size_t rows, size_t columns, size_t padded_columns) {
  return {.format = format,
          .codec = Codec::general,
          .rows = static_cast<int>(rows),
          .columns = static_cast<int>(columns),
          .pitch = format.code_bytes(padded_columns),
          .scale_pitch = format.scale_bytes(padded_columns)};
}

Matrix shape_of(const Program& program, std::span<const MatrixId> stacked, Codec codec) {
  const WeightSlice& first = program[stacked[0]];
  size_t rows = 0;
  for (const MatrixId id : stacked) rows += round_up(program[id].row_count(), 8);
  const size_t padded_columns = round_up(first.columns.size(), kChunk);
  Matrix matrix = row_by_row(first.format, rows, first.columns.size(), padded_columns);
  matrix.codec = codec;
  if (codec != Codec::general) {
    matrix.pitch = padded_columns / kChunk * (octet_bytes(codec).codes + octet_bytes(codec).scales) / 8;
    matrix.scale_pitch = 0;
  }
  return matrix;
}

// Some rows of one range of a slice, which travel together.
struct Band {
  Weights::Placement* placement;
  Range rows;  // Of the tensor.
  int first_row;
  Matrix shape;
  std::optional<float> common_scale;
};

// One loading thread's way to the device.
class Conveyor {
 public:
  Conveyor(int gpu, size_t bytes) : stream_(gpu), bytes_(bytes), staging_(Memory::on_device(bytes, "loading")) {}

  void carry(Band& band, const WeightSlice& slice, const WeightSource& source, unsigned* faults) {
    check(cudaSetDevice(stream_.gpu()), "opening the GPU");
    Matrix staged = band.shape;
    const size_t bytes = lay_out(staged, staging_.data());
    if (const std::optional<RandomRecipe> recipe = source.random_recipe(slice.spec)) {
      generate(stream_.queue(), *recipe, band.rows.begin, slice.columns.begin, staged);
      band.common_scale = recipe->row_scale;
    } else {
      const MatrixBlock block = source.read(slice.spec, band.rows, slice.columns);
      if (std::ranges::adjacent_find(block.row_scales, std::not_equal_to()) == block.row_scales.end()) {
        band.common_scale = block.row_scales[0];
      }
      if (host_.data() == nullptr) host_ = Memory::pinned(bytes_, "loading");
      Matrix on_host = band.shape;
      lay_out(on_host, host_.data());
      stream_.wait();
      std::ranges::copy(block.codes, on_host.codes);
      std::ranges::copy(block.scales, on_host.scales);
      std::ranges::copy(block.biases, on_host.biases);
      std::ranges::copy(block.row_scales, on_host.row_scales);
      stream_.copy(staging_.data(), host_.data(), bytes);
    }
    pack(stream_.queue(), staged, band.placement->matrix, band.first_row, faults);
  }

  void finish() const { stream_.wait(); }

 private:
  Stream stream_;
  size_t bytes_;
  Memory staging_, host_;
};

void report_faults(unsigned faults, const WeightSlice& slice) {
  if ((faults & kNotANumber) != 0) fail("tensor {} holds a NaN; the checkpoint is damaged", slice.spec.name);
  if ((faults & kScaleTooLarge) != 0) {
    fail("tensor {} has an MXFP4 scale above 256, which the GPU's kernels cannot take; use --precise", slice.spec.name);
  }
}

}  // namespace

Codec codec_for(const WeightSlice& slice, bool precise) {
  const WeightFormat format = slice.format;
  if (precise || slice.spec.role == WeightRole::router) return Codec::general;
  if (format == kBf16) return Codec::bf16;
  if (format == kFp8) return Codec::fp8;
  if (format == kNvfp4) return Codec::nvfp4;
  if (format == kMxfp4) return Codec::mxfp4;
  if (format.group == 0 || format.group % kChunk != 0) return Codec::general;
  if (format.code == Element::e4m3) return Codec::block_fp8;
  if (!format.has_biases() || element_bytes(format.scale) != 2) return Codec::general;
  return format.bits == 4 ? Codec::affine4 : format.bits == 8 ? Codec::affine8 : Codec::general;
}

Weights::Weights(const Program& program, const WeightSource& source, const Stream& stream)
    : program_(program), stream_(stream), by_id_(program.matrices.size()) {
  std::vector<float> all;
  for (const VectorSlice& vector : program.vectors) {
    vector_offsets_.push_back(all.size());
    std::ranges::copy(vector.read(source), std::back_inserter(all));
    all.resize(round_up(all.size(), kAlignment / sizeof(float)));
  }
  vectors_ = Memory::on_device(all.size() * sizeof(float), "the small weights");
  stream.copy(vectors_.data(), all.data(), all.size() * sizeof(float));
}

std::byte* Weights::allocate(size_t bytes) {
  std::byte* data = owned_.emplace_back(Memory::on_device(bytes, "the next matrix")).data();
  check(cudaMemsetAsync(data, 0, bytes, stream_.get()), "clearing memory");
  return data;
}

void Weights::place(std::span<const MatrixId> ids, const Matrix& matrix) {
  int first_row = 0;
  for (const MatrixId id : ids) {
    const size_t rows = program_[id].row_count();
    by_id_[static_cast<size_t>(id)] =
        &placements_.emplace_back(Placement{id, matrix, first_row, static_cast<int>(rows)});
    first_row += static_cast<int>(round_up(rows, 8));
  }
}

Matrix Weights::stack(std::span<const MatrixId> ids, Codec codec) {
  Matrix matrix = shape_of(program_, ids, codec);
  const bool is_short = codec != Codec::general && program_[ids[0]].row_count() < kMostPassRows;
  const int spare_rows = is_short ? kMostPassRows : 0;
  lay_out(matrix, allocate(lay_out(matrix, nullptr, spare_rows)), spare_rows);
  place(ids, matrix);
  return matrix;
}

// In one allocation, since the driver rounds each up to 2 MiB.
std::vector<Matrix> Weights::place_apart(std::span<const MatrixId> ids) {
  std::vector<Matrix> matrices(ids.size());
  size_t bytes = 0;
  for (size_t i = 0; i < ids.size(); ++i)
    bytes += lay_out(matrices[i] = shape_of(program_, ids.subspan(i, 1), Codec::general), nullptr);
  std::byte* next = allocate(bytes);
  for (size_t i = 0; i < ids.size(); ++i) {
    next += lay_out(matrices[i], next);
    place(ids.subspan(i, 1), matrices[i]);
  }
  return matrices;
}

void Weights::load(const WeightSource& source) {
  std::vector<Band> bands;
  std::vector<size_t> owners;  // For each band, the index of its placement.
  size_t most_bytes = 0;
  for (size_t index = 0; index < placements_.size(); ++index) {
    const WeightSlice& slice = program_[placements_[index].id];
    const size_t columns = slice.columns.size();
    // The GPU generates bands faster than the host can launch small ones.
    const size_t band_bytes = source.random_recipe(slice.spec) ? 8 * kBandBytes : kBandBytes;
    const size_t height = divide_up(band_bytes, slice.format.row_bytes(columns));
    int first_row = placements_[index].first_row;
    for (const Range range : slice.rows) {
      for (size_t row = range.begin; row < range.end; row += height) {
        const Range rows{row, std::min(row + height, range.end)};
        bands.push_back(
            {&placements_[index], rows, first_row, row_by_row(slice.format, rows.size(), columns, columns)});
        owners.push_back(index);
        most_bytes = std::max(most_bytes, lay_out(bands.back().shape, nullptr));
        first_row += static_cast<int>(rows.size());
      }
    }
  }
  std::vector<unsigned> faults(placements_.size());
  const Memory device_faults = Memory::on_device(faults.size() * sizeof(unsigned), "loading");
  stream_.copy(device_faults.data(), faults.data(), faults.size() * sizeof(unsigned));
  stream_.wait();

  std::mutex mutex;
  std::vector<std::unique_ptr<Conveyor>> idle;
  run_in_parallel(bands.size(), [&](size_t i) {
    std::unique_lock lock(mutex);
    if (idle.empty()) idle.push_back(std::make_unique<Conveyor>(stream_.gpu(), most_bytes));
    std::unique_ptr<Conveyor> conveyor = std::move(idle.back());
    idle.pop_back();
    lock.unlock();
    conveyor->carry(bands[i], program_[bands[i].placement->id], source, device_faults.data<unsigned>() + owners[i]);
    lock.lock();
    idle.push_back(std::move(conveyor));
  });
  for (const auto& conveyor : idle) conveyor->finish();

  stream_.copy(faults.data(), device_faults.data(), faults.size() * sizeof(unsigned));
  stream_.wait();
  for (size_t i = 0; i < bands.size(); ++i) {
    Placement& placement = *bands[i].placement;
    report_faults(faults[owners[i]], program_[placement.id]);
    if (bands[i].first_row == placement.first_row) placement.common_scale = bands[i].common_scale;
    if (bands[i].common_scale != placement.common_scale) placement.common_scale.reset();
  }
}

}  // namespace yoke::cuda

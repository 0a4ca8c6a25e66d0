#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/runtime.h"
#include "program/program.h"

namespace yoke::cuda {

// How a slice is kept. Routers, and everything under --precise, use FP32 arithmetic.
Codec codec_for(const WeightSlice& slice, bool precise);

// A Program's weights on the device. Compiling places the matrices, and load() then fills them all at once.
class Weights {
 public:
  struct Placement {
    MatrixId id;
    Matrix matrix;
    int first_row, rows;
    std::optional<float> common_scale;  // Known after load(): the scale of all of its rows, if they have the same.
  };

  Weights(const Program& program, const WeightSource& source, const Stream& stream);

  const float* operator[](VectorId id) const {
    return vectors_.data<float>() + vector_offsets_[static_cast<size_t>(id)];
  }
  const float* operator[](std::optional<VectorId> id) const { return id ? (*this)[*id] : nullptr; }
  // Null until it is placed.
  const Placement* find(MatrixId id) const { return by_id_[static_cast<size_t>(id)]; }

  // One matrix for slices of the same format and width. Each begins at a multiple of 8 rows.
  Matrix stack(std::span<const MatrixId> ids, Codec codec);
  // A matrix of Codec::general for each slice, whatever their formats.
  std::vector<Matrix> place_apart(std::span<const MatrixId> ids);
  // A constant that lives as long as the weights.
  template <class T>
  const T* keep(std::span<const T> values) {
    T* kept = owned_.emplace_back(Memory::on_device(values.size_bytes(), "a table")).template data<T>();
    stream_.copy(kept, values.data(), values.size_bytes());
    return kept;
  }

  void load(const WeightSource& source);

 private:
  std::byte* allocate(size_t bytes);
  void place(std::span<const MatrixId> ids, const Matrix& matrix);

  const Program& program_;
  const Stream& stream_;
  Memory vectors_;
  std::vector<size_t> vector_offsets_;
  std::vector<Memory> owned_;
  std::deque<Placement> placements_;
  std::vector<const Placement*> by_id_;
};

}  // namespace yoke::cuda

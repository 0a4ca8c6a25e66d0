// Matrix products over the threads of a pool.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/schedule.h"

namespace yoke::cpu {

// How to multiply a format by some number of tokens.
struct Method {
  const FormatKernels* format;  // Of the panels that `product` reads.
  const Product* product;
  FormatKernels::Expand expand = nullptr;  // What turns the stored panels into those, if they differ.
};

class Multiplier;

// Rows of activations, converted to the forms that some matrices of the same width need.
class PreparedRows {
 public:
  PreparedRows(Schedule& schedule, size_t most_rows, std::span<const PackedMatrix* const> matrices,
               const Multiplier& multiplier);

  const std::vector<Buffer*>& buffers() const { return buffers_; }
  // Row `index` will be multiplied in a job of `tokens` rows.
  void set(size_t index, const float* values, size_t tokens) const;
  const Buffer& in_form(Form form) const { return *buffers_[static_cast<size_t>(form)]; }

 private:
  const Multiplier* multiplier_;
  size_t columns_, padded_columns_ = 0;
  std::vector<const PackedMatrix*> kinds_;  // One for each way of multiplying.
  std::vector<Buffer*> buffers_;            // For each Form.
};

// out[tokens][matrix.rows] = input[first_input onwards] * transpose(matrix) + bias
struct ProductJob {
  const PackedMatrix* matrix;
  const PreparedRows* input;
  size_t first_input, tokens;
  const float* bias;  // Or null.
  float* out;
};

class Multiplier {
 public:
  Multiplier(const Kernels& kernels, bool precise);

  const Kernels& kernels() const { return kernels_; }
  Method method_for(const FormatKernels& format, size_t tokens, bool exact = false) const;
  Method method_for(const PackedMatrix& matrix, size_t tokens) const {
    return method_for(*matrix.format, tokens, matrix.is_router);
  }

  static size_t scratch_bytes();
  // For each thread, with a few tokens.
  static std::vector<Lookahead> first_reads(std::span<const ProductJob> jobs, size_t threads);

  // To be called on every thread of the pool with the same jobs, between two barriers.
  void run(std::span<const ProductJob> jobs, const Worker& worker) const;

 private:
  struct Blocking;
  Blocking blocking_for(const ProductJob& job, size_t threads) const;
  void run_streaming(std::span<const ProductJob> jobs, const Worker& worker) const;
  void run_whole_tile(const ProductJob& job, size_t tile) const;
  void run_blocked(std::span<const ProductJob> jobs, const Worker& worker) const;
  void run_block(const ProductJob& job, const Blocking& blocking, Range tiles, Range tokens, std::byte* scratch) const;

  const Kernels& kernels_;
  const FormatKernels *f32_, *bf16_;
  bool precise_;
};

}  // namespace yoke::cpu

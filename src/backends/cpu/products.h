// Matrix products over the threads of a pool.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/schedule.h"

namespace yoke::cpu {

// The product of a format to use for so many tokens. If it has no tiles, the panels are to be expanded.
const Product& choose_product(const FormatKernels& format, size_t tokens, bool precise);

// Rows of activations, converted to the forms that some matrices of the same width need.
class PreparedRows {
 public:
  PreparedRows(Schedule& schedule, size_t most_rows, std::span<const PackedMatrix* const> matrices,
               const Kernels& kernels, bool precise);

  const std::vector<Buffer*>& buffers() const { return buffers_; }
  // Row `index` will be multiplied in a job of `tokens` rows.
  void set(size_t index, const float* values, size_t tokens) const;
  const Buffer& in_form(Form form) const { return *buffers_[static_cast<size_t>(form)]; }

 private:
  const Kernels* kernels_;
  bool precise_;
  size_t columns_, padded_columns_ = 0;
  std::vector<const FormatKernels*> formats_;
  std::vector<Buffer*> buffers_;  // For each Form.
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
  Multiplier(const Kernels& kernels, bool precise) : kernels_(kernels), precise_(precise) {}

  static size_t scratch_bytes();

  // To be called on every thread of the pool with the same jobs, between two barriers.
  void run(std::span<const ProductJob> jobs, const Worker& worker) const;

 private:
  struct Blocking;
  Blocking blocking_for(const ProductJob& job, size_t threads) const;
  void run_streaming(std::span<const ProductJob> jobs, const Worker& worker) const;
  void run_blocked(std::span<const ProductJob> jobs, const Worker& worker) const;
  void run_block(const ProductJob& job, const Blocking& blocking, Range tiles, Range tokens, std::byte* scratch) const;

  const Kernels& kernels_;
  bool precise_;
};

}  // namespace yoke::cpu

#pragma once

#include <memory>

#include "backends/cuda/runtime.h"

namespace yoke::cuda {

// Products of many tokens, through cuBLASLt.
class Blas {
 public:
  // Opens the library if this machine has it.
  static bool is_available();
  static size_t version();

  explicit Blas(const Stream& stream);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // out[tokens][rows] = scale * in[tokens][columns] * weights[rows][columns]^T, with FP32 sums. `weights` and `in` are
  // both narrow or both not.
  void multiply(View weights, int rows, int columns, View in, int tokens, View out, float scale);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke::cuda

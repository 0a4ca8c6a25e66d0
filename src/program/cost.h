#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "program/program.h"
#include "program/step.h"

namespace yoke {

// What a Program holds and does, counted from its operations. A drafter counts only for what it holds.
class ProgramCost {
 public:
  ProgramCost(const Program& program, bool precise);

  uint64_t weight_bytes() const { return weight_bytes_; }
  // Of the cache, for one page of the pool in all of the program's layers.
  uint64_t page_bytes(PagePool pool) const { return page_bytes_[static_cast<size_t>(pool)]; }
  // Of recurrent state, for one sequence.
  uint64_t state_bytes() const { return state_bytes_; }
  // Of the recurrent layers' inputs, which are kept for each guess until it is judged.
  uint64_t guess_bytes() const { return guess_bytes_; }
  // The sums, gathers and messages of one Step.
  size_t exchanges() const { return exchanges_; }
  // The widest sliding window, or 0.
  size_t window() const { return window_; }

  // Memory read to decode one token for each of `batch` sequences that then hold `context` tokens. Both this and
  // the next take every expert to be as likely as any other.
  double decode_bytes(size_t context, size_t batch = 1) const;
  // Multiplications and additions in the products and attention of a prompt, with one output row.
  double prefill_flops(size_t tokens) const;

 private:
  struct AttentionLayer {
    size_t window;
    uint64_t bytes_per_key, flops_per_key;
  };

  struct ExpertLayer {
    double bytes;   // Of the experts held here.
    double chance;  // That a token picks any one of them.
  };

  void add_memory(const Program& program, const Operation& operation, bool precise);
  void add_work(const Program& program, const Operation& operation, bool precise);
  void add_experts(const Program& program, const op::Experts& experts);

  uint64_t weight_bytes_ = 0, state_bytes_ = 0, guess_bytes_ = 0;
  std::array<uint64_t, kPagePools> page_bytes_{};
  size_t exchanges_ = 0, window_ = 0;
  double bytes_per_step_ = 0, flops_per_token_ = 0, flops_per_output_ = 0;
  std::vector<AttentionLayer> attention_;
  std::vector<ExpertLayer> experts_;
};

size_t widest_window(std::span<const ProgramCost> ranks);
bool has_recurrent_state(std::span<const ProgramCost> ranks);

}  // namespace yoke

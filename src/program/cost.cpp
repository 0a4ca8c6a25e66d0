#include "program/cost.h"

#include <algorithm>

namespace yoke {

ProgramCost::ProgramCost(const Program& program, bool precise) {
  for (const WeightSlice& matrix : program.matrices) weight_bytes_ += matrix.bytes();
  for (const VectorSlice& vector : program.vectors) weight_bytes_ += vector.slice.bytes();
  for (const Operation& operation : program.operations) {
    if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      const WeightSlice& matrix = program[linear->weight];
      bytes_per_step_ += static_cast<double>(matrix.bytes());
      (program[linear->in].rows == Rows::tokens ? flops_per_token_ : flops_per_output_) +=
          2.0 * static_cast<double>(matrix.row_count() * matrix.columns.size());
    } else if (const auto* attention = std::get_if<op::Attention>(&operation)) {
      attention_.push_back({attention->window, 2 * program[attention->keys].width * (precise ? 4 : 2),
                            4 * program[attention->queries].width});
    }
  }
}

uint64_t ProgramCost::page_bytes(PagePool pool) const {
  uint64_t bytes = 0;
  for (const AttentionLayer& layer : attention_) {
    if ((layer.window != 0) == (pool == PagePool::window)) bytes += layer.bytes_per_key * kPageTokens;
  }
  return bytes;
}

size_t ProgramCost::window() const {
  size_t widest = 0;
  for (const AttentionLayer& layer : attention_) widest = std::max(widest, layer.window);
  return widest;
}

double ProgramCost::decode_bytes(size_t context, size_t batch) const {
  double bytes = bytes_per_step_;
  for (const AttentionLayer& layer : attention_) {
    const size_t keys = layer.window == 0 ? context : std::min(context, layer.window);
    bytes += static_cast<double>(batch * keys * layer.bytes_per_key);
  }
  return bytes;
}

double ProgramCost::prefill_flops(size_t tokens) const {
  double flops = flops_per_token_ * static_cast<double>(tokens) + flops_per_output_;
  for (const AttentionLayer& layer : attention_) {
    const size_t growing = layer.window == 0 ? tokens : std::min(tokens, layer.window);
    const size_t pairs = growing * (growing + 1) / 2 + (tokens - growing) * growing;
    flops += static_cast<double>(pairs) * static_cast<double>(layer.flops_per_key);
  }
  return flops;
}

size_t widest_window(std::span<const ProgramCost> ranks) {
  size_t widest = 0;
  for (const ProgramCost& rank : ranks) widest = std::max(widest, rank.window());
  return widest;
}

}  // namespace yoke

#include "program/cost.h"

#include <algorithm>
#include <cmath>

namespace yoke {
namespace {

uint64_t bytes_per_key(const Program& program, const op::Attention& attention, bool precise) {
  return 2 * program[attention.keys].width * (precise ? 4 : 2);
}

}  // namespace

ProgramCost::ProgramCost(const Program& program, bool precise) {
  for (const WeightSlice& matrix : program.matrices) weight_bytes_ += matrix.bytes();
  for (const VectorSlice& vector : program.vectors) weight_bytes_ += vector.bytes();
  for (const Operation& operation : program.operations) add_memory(program, operation, precise);
  for (const Operation& operation : program.operations_of(ProgramPart::model)) add_work(program, operation, precise);
}

void ProgramCost::add_memory(const Program& program, const Operation& operation, bool precise) {
  if (const auto* attention = std::get_if<op::Attention>(&operation)) {
    const PagePool pool = attention->window == 0 ? PagePool::full : PagePool::window;
    page_bytes_[static_cast<size_t>(pool)] += bytes_per_key(program, *attention, precise) * kPageTokens;
    window_ = std::max(window_, attention->window);
  } else if (const auto* convolution = std::get_if<op::Convolution>(&operation)) {
    state_bytes_ += program[convolution->in].width * (convolution->length - 1) * sizeof(float);
  } else if (const auto* delta = std::get_if<op::DeltaRule>(&operation)) {
    state_bytes_ += program[delta->out].width * delta->key_dim * sizeof(float);
  }
}

void ProgramCost::add_work(const Program& program, const Operation& operation, bool precise) {
  if (const auto* linear = std::get_if<op::Linear>(&operation)) {
    const WeightSlice& matrix = program[linear->weight];
    bytes_per_step_ += static_cast<double>(matrix.bytes());
    (program[linear->in].rows == Rows::tokens ? flops_per_token_ : flops_per_output_) +=
        2.0 * static_cast<double>(matrix.row_count() * matrix.columns.size());
  } else if (const auto* attention = std::get_if<op::Attention>(&operation)) {
    attention_.push_back(
        {attention->window, bytes_per_key(program, *attention, precise), 4 * program[attention->queries].width});
  } else if (const auto* convolution = std::get_if<op::Convolution>(&operation)) {
    guess_bytes_ += program[convolution->in].width * sizeof(float);
  } else if (const auto* delta = std::get_if<op::DeltaRule>(&operation)) {
    guess_bytes_ += (program[delta->qkv].width + 2 * program[delta->a].width) * sizeof(float);
    // Two readings and one update.
    flops_per_token_ += 6.0 * static_cast<double>(program[delta->out].width * delta->key_dim);
  } else if (const auto* experts = std::get_if<op::Experts>(&operation)) {
    add_experts(program, *experts);
  } else if (std::holds_alternative<op::AllSum>(operation) || std::holds_alternative<op::AllGather>(operation) ||
             std::holds_alternative<op::Send>(operation) || std::holds_alternative<op::Receive>(operation)) {
    ++exchanges_;
  }
}

void ProgramCost::add_experts(const Program& program, const op::Experts& experts) {
  const size_t chosen = program[experts.routes].width / 2;
  ExpertLayer& layer =
      experts_.emplace_back(ExpertLayer{0, static_cast<double>(chosen) / static_cast<double>(experts.all_experts)});
  for (const op::Experts::Expert& expert : experts.experts) {
    for (const MatrixId id : {expert.gate, expert.up, expert.down}) {
      layer.bytes += static_cast<double>(program[id].bytes());
      flops_per_token_ += 2 * layer.chance * static_cast<double>(program[id].row_count() * program[id].columns.size());
    }
  }
}

double ProgramCost::decode_bytes(size_t context, size_t batch) const {
  double bytes = bytes_per_step_ + static_cast<double>(batch * state_bytes_);
  for (const ExpertLayer& layer : experts_) bytes += layer.bytes * (1 - std::pow(1 - layer.chance, batch));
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

bool has_recurrent_state(std::span<const ProgramCost> ranks) {
  return std::ranges::any_of(ranks, [](const ProgramCost& rank) { return rank.state_bytes() != 0; });
}

}  // namespace yoke

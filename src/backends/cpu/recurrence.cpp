// The operations that carry state from token to token.
#include <algorithm>
#include <cmath>
#include <memory>

#include "backends/cpu/compilation.h"

namespace yoke::cpu {
namespace {

class ConvolutionLayer {
 public:
  ConvolutionLayer(Compilation& c, const op::Convolution& op)
      : c_(c),
        op_(op),
        width_(c.program[op.in].width),
        taps_(op.length * width_),
        history_(c.pages.reserve(Store::states, (op.length - 1) * width_ * sizeof(float))) {
    for (size_t i = 0; i < taps_.size(); ++i) taps_[i % op.length * width_ + i / op.length] = c[op.taps][i];
    c.schedule.require_scratch(op.length * sizeof(const float*));
  }

  // Each thread takes some of the columns through every token.
  void run(const Worker& worker) {
    constexpr size_t kUnit = kCacheLine / sizeof(float);
    const Range lines = even_piece(divide_up(width_, kUnit), worker.index, worker.pool.size());
    const Range own{lines.begin * kUnit, std::min(lines.end * kUnit, width_)};
    if (lines.empty()) return;
    auto* inputs = reinterpret_cast<const float**>(worker.scratch);
    const size_t kept = op_.length - 1;
    size_t first_row = 0;
    for (const SequenceStep& sequence : c_.batch.step->sequences) {
      auto* history = reinterpret_cast<float*>(c_.pages.state(history_, sequence.sequence));
      // The kept inputs, and then the new ones.
      const auto input = [&](size_t index) {
        float* row = index < kept ? history + index * width_ : c_[op_.in]->row(first_row + index - kept);
        return row + own.begin;
      };
      const size_t tokens = sequence.tokens.size();
      for (size_t i = 0; i < kept && sequence.position == 0; ++i) std::fill_n(input(i), own.size(), 0);
      for (size_t t = 0; t < tokens; ++t) {
        for (size_t j = 0; j < op_.length; ++j) inputs[j] = input(t + j);
        c_.kernels.convolve(inputs, &taps_[own.begin], width_, op_.length, own.size(),
                            c_[op_.out]->row(first_row + t) + own.begin);
      }
      for (size_t i = 0; i < kept; ++i) std::copy_n(input(tokens + i), own.size(), input(i));
      first_row += tokens;
    }
  }

 private:
  const Compilation& c_;
  op::Convolution op_;
  size_t width_;
  std::vector<float> taps_;    // [length][width]
  PageStore::Region history_;  // [length - 1][width]
};

class DeltaLayer {
 public:
  DeltaLayer(Compilation& c, const op::DeltaRule& op)
      : c_(c),
        op_(op),
        heads_(c.program[op.a].width),
        key_width_(divide_up(op.head_offset + heads_, op.heads_per_key) * op.key_dim),
        strip_columns_(kTilePanels * c.kernels.lanes),
        strips_(divide_up(op.value_dim, strip_columns_)),
        prepared_(c.schedule.new_buffer(c.most_rows(Rows::tokens), (2 * key_width_ + 2 * heads_) * sizeof(float))),
        state_(c.pages.reserve(Store::states, heads_ * strips_ * strip_bytes())) {}

  Buffer* prepared() const { return &prepared_; }

  void prepare_row(size_t row) const {
    const auto dim = static_cast<float>(op_.key_dim);
    float* out = prepared_.row(row);
    for (size_t first = 0; first < 2 * key_width_; first += op_.key_dim) {
      // The norm divides by the root of the mean, and the rule wants that of the sum.
      const float scale = first < key_width_ ? 1 / dim : 1 / std::sqrt(dim);
      c_.kernels.norm(c_[op_.qkv]->row(row) + first, op_.key_dim, nullptr, false, 1e-6F / dim, scale, out + first);
    }
    for (size_t head = 0; head < heads_; ++head) {
      const float a = c_[op_.a]->row(row)[head] + c_[op_.a_bias][head];
      const float softplus = a > 20 ? a : std::log1p(std::exp(a));
      out[2 * (key_width_ + head)] = std::exp(-std::exp(c_[op_.log_rate][head]) * softplus);
      out[2 * (key_width_ + head) + 1] = 1 / (1 + std::exp(-c_[op_.b]->row(row)[head]));
    }
  }

  void run(const Worker& worker) const {
    const Range own = even_piece(heads_ * strips_, worker.index, worker.pool.size());
    size_t first_row = 0;
    for (const SequenceStep& sequence : c_.batch.step->sequences) {
      for (size_t index = own.begin; index < own.end; ++index) run_strip(sequence, first_row, index);
      first_row += sequence.tokens.size();
    }
  }

 private:
  size_t strip_bytes() const { return op_.key_dim * strip_columns_ * sizeof(float); }

  void run_strip(const SequenceStep& sequence, size_t row, size_t index) const {
    std::byte* state = c_.pages.state(state_, sequence.sequence) + index * strip_bytes();
    if (sequence.position == 0) std::fill_n(state, strip_bytes(), std::byte{0});
    const size_t head = index / strips_, first = index % strips_ * strip_columns_,
                 column = head * op_.value_dim + first;
    const float* queries = prepared_.row(row) + (head + op_.head_offset) / op_.heads_per_key * op_.key_dim;
    c_.kernels.delta_strip({
        .state = reinterpret_cast<float*>(state),
        .key_dim = op_.key_dim,
        .columns = std::min(strip_columns_, op_.value_dim - first),
        .tokens = sequence.tokens.size(),
        .queries = queries,
        .keys = queries + key_width_,
        .gates = prepared_.row(row) + 2 * (key_width_ + head),
        .prepared_stride = prepared_.row_bytes / sizeof(float),
        .values = c_[op_.qkv]->row(row) + 2 * key_width_ + column,
        .values_stride = c_.program[op_.qkv].width,
        .out = c_[op_.out]->row(row) + column,
        .out_stride = c_.program[op_.out].width,
    });
  }

  const Compilation& c_;
  op::DeltaRule op_;
  size_t heads_, key_width_, strip_columns_, strips_;
  Buffer& prepared_;  // For each token: the normalised queries and keys, then each head's decay and write strength.
  PageStore::Region state_;  // [heads][strips][key_dim][strip_columns]
};

}  // namespace

void compile(Compilation& c, const op::Convolution& convolution) {
  const auto layer = std::make_shared<ConvolutionLayer>(c, convolution);
  c.schedule.add_pool_task(Rows::tokens, {c[convolution.in], c[convolution.out]},
                           [layer](const Worker& worker) { layer->run(worker); });
}

void compile(Compilation& c, const op::DeltaRule& rule) {
  const auto layer = std::make_shared<DeltaLayer>(c, rule);
  c.schedule.add_row_task(Rows::tokens, {c[rule.qkv], c[rule.a], c[rule.b], layer->prepared()},
                          [layer](size_t row, const Worker&) { layer->prepare_row(row); });
  c.schedule.add_pool_task(Rows::tokens, {c[rule.qkv], layer->prepared(), c[rule.out]},
                           [layer](const Worker& worker) { layer->run(worker); });
}

}  // namespace yoke::cpu

// The gated delta rule, which keeps a matrix for each sequence and head.
#include <algorithm>
#include <cmath>
#include <memory>

#include "backends/cpu/guess_log.h"

namespace yoke::cpu {
namespace {

class DeltaLayer {
 public:
  DeltaLayer(Compilation& c, const op::DeltaRule& op)
      : c_(c),
        op_(op),
        heads_(c.program[op.a].width),
        key_width_(divide_up(op.head_offset + heads_, op.heads_per_key) * op.key_dim),
        strip_columns_(kTilePanels * c.kernels.lanes),
        strips_(divide_up(op.value_dim, strip_columns_)),
        prepared_(c.schedule.new_buffer(c.most_rows(Rows::tokens), prepared_width() * sizeof(float))),
        state_(c.pages.reserve(Store::states, heads_ * strips_ * strip_bytes())),
        log_(c, prepared_width() + value_width()) {
    c.schedule.require_scratch(std::max(strip_bytes(), value_width() * sizeof(float)));
  }

  bool keeps_guesses() const { return log_.is_kept(); }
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
    log_if_guessed(row);
  }

  void run(const Worker& worker) const {
    const Range own = even_piece(heads_ * strips_, worker.index, worker.pool.size());
    size_t first_row = 0;
    for (const SequenceStep& sequence : c_.batch.step->sequences) {
      const size_t certain = sequence.certain_tokens();
      for (size_t index = own.begin; index < own.end; ++index) {
        std::byte* state = state_of(sequence.sequence, index);
        if (sequence.position == 0) std::fill_n(state, strip_bytes(), std::byte{0});
        run_strip(state, index, rows_from(first_row), certain);
        if (sequence.guesses == 0) continue;
        std::copy_n(state, strip_bytes(), worker.scratch);
        run_strip(worker.scratch, index, rows_from(first_row + certain), sequence.guesses);
      }
      first_row += sequence.tokens.size();
    }
  }

  void keep(KeptGuesses kept, const Worker& worker) const {
    const Range own = even_piece(heads_ * strips_, worker.index, worker.pool.size());
    const float* logged = log_.row(kept.sequence, 0);
    const TokenRows rows{
        logged, log_.width(), logged + prepared_width(), log_.width(), reinterpret_cast<float*>(worker.scratch),
        0};  // The outputs are not needed again.
    for (size_t index = own.begin; index < own.end; ++index) {
      run_strip(state_of(kept.sequence, index), index, rows, kept.count);
    }
  }

 private:
  // Strides are in floats.
  struct TokenRows {
    const float* prepared;
    size_t prepared_stride;
    const float* values;
    size_t values_stride;
    float* out;
    size_t out_stride;
  };

  size_t strip_bytes() const { return op_.key_dim * strip_columns_ * sizeof(float); }
  size_t prepared_width() const { return 2 * key_width_ + 2 * heads_; }
  size_t value_width() const { return heads_ * op_.value_dim; }
  std::byte* state_of(SequenceId sequence, size_t strip) const {
    return c_.pages.state(state_, sequence) + strip * strip_bytes();
  }
  TokenRows rows_from(size_t row) const {
    return {prepared_.row(row),        prepared_width(),      c_[op_.qkv]->row(row) + 2 * key_width_,
            c_.program[op_.qkv].width, c_[op_.out]->row(row), value_width()};
  }

  void log_if_guessed(size_t row) const {
    const Batch::Row& token = c_.batch.rows[row];
    const size_t first_guess = token.sequence->position + token.sequence->certain_tokens();
    if (token.position < first_guess || !log_.is_kept()) return;
    float* logged = log_.row(token.sequence->sequence, token.position - first_guess);
    std::copy_n(rows_from(row).values, value_width(), std::copy_n(prepared_.row(row), prepared_width(), logged));
  }

  void run_strip(std::byte* state, size_t index, const TokenRows& rows, size_t tokens) const {
    if (tokens == 0) return;
    const size_t head = index / strips_, first = index % strips_ * strip_columns_,
                 column = head * op_.value_dim + first;
    const float* queries = rows.prepared + (head + op_.head_offset) / op_.heads_per_key * op_.key_dim;
    c_.kernels.delta_strip({
        .state = reinterpret_cast<float*>(state),
        .key_dim = op_.key_dim,
        .columns = std::min(strip_columns_, op_.value_dim - first),
        .tokens = tokens,
        .queries = queries,
        .keys = queries + key_width_,
        .gates = rows.prepared + 2 * (key_width_ + head),
        .prepared_stride = rows.prepared_stride,
        .values = rows.values + column,
        .values_stride = rows.values_stride,
        .out = rows.out + column,
        .out_stride = rows.out_stride,
    });
  }

  const Compilation& c_;
  op::DeltaRule op_;
  size_t heads_, key_width_, strip_columns_, strips_;
  Buffer& prepared_;  // For each token: the normalised queries and keys, then each head's decay and write strength.
  PageStore::Region state_;  // [heads][strips][key_dim][strip_columns]
  GuessLog log_;             // The prepared row, and then the values.
};

}  // namespace

void compile(Compilation& c, const op::DeltaRule& rule) {
  const auto layer = std::make_shared<DeltaLayer>(c, rule);
  c.schedule.add_row_task(Rows::tokens, {c[rule.qkv], c[rule.a], c[rule.b], layer->prepared()},
                          [layer](size_t row, const Worker&) { layer->prepare_row(row); });
  c.schedule.add_pool_task(Rows::tokens, {c[rule.qkv], layer->prepared(), c[rule.out]},
                           [layer](const Worker& worker) { layer->run(worker); });
  add_keeper(c, layer);
}

}  // namespace yoke::cpu

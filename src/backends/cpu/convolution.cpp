// The causal convolution, which keeps the last few inputs of each sequence.
#include <algorithm>
#include <memory>

#include "backends/cpu/guess_log.h"

namespace yoke::cpu {
namespace {

class ConvolutionLayer {
 public:
  ConvolutionLayer(Compilation& c, const op::Convolution& op)
      : c_(c),
        op_(op),
        width_(c.program[op.in].width),
        taps_(op.length * width_),
        history_(c.pages.reserve(Store::states, (op.length - 1) * width_ * sizeof(float))),
        log_(c, width_) {
    for (size_t i = 0; i < taps_.size(); ++i) taps_[i % op.length * width_ + i / op.length] = c[op.taps][i];
    c.schedule.require_scratch(op.length * sizeof(const float*));
  }

  bool keeps_guesses() const { return log_.is_kept(); }

  // Each thread takes some of the columns through every token.
  void run(const Worker& worker) const {
    const Range own = columns_of(worker);
    if (own.empty()) return;
    auto* taken = reinterpret_cast<const float**>(worker.scratch);
    size_t first_row = 0;
    for (const SequenceStep& sequence : c_.batch.step->sequences) {
      const Inputs inputs = inputs_of(sequence.sequence, c_[op_.in]->row(first_row), own);
      for (size_t i = 0; i < inputs.kept && sequence.position == 0; ++i) std::fill_n(inputs[i], own.size(), 0);
      for (size_t t = 0; t < sequence.tokens.size(); ++t) {
        for (size_t j = 0; j < op_.length; ++j) taken[j] = inputs[t + j];
        c_.kernels.convolve(taken, &taps_[own.begin], width_, op_.length, own.size(),
                            c_[op_.out]->row(first_row + t) + own.begin);
      }
      for (size_t i = 0; i < sequence.guesses && log_.is_kept(); ++i) {
        std::copy_n(inputs[inputs.kept + sequence.certain_tokens() + i], own.size(),
                    log_.row(sequence.sequence, i) + own.begin);
      }
      inputs.move_on(sequence.certain_tokens());
      first_row += sequence.tokens.size();
    }
  }

  void keep(KeptGuesses kept, const Worker& worker) const {
    inputs_of(kept.sequence, log_.row(kept.sequence, 0), columns_of(worker)).move_on(kept.count);
  }

 private:
  // Some columns of a sequence's kept inputs, and then of its new ones.
  struct Inputs {
    float *history, *added;
    size_t kept, stride, columns;

    float* operator[](size_t index) const {
      return index < kept ? history + index * stride : added + (index - kept) * stride;
    }
    void move_on(size_t tokens) const {
      for (size_t i = 0; i < kept && tokens != 0; ++i) std::copy_n((*this)[tokens + i], columns, (*this)[i]);
    }
  };

  Inputs inputs_of(SequenceId sequence, float* added, Range own) const {
    auto* history = reinterpret_cast<float*>(c_.pages.state(history_, sequence));
    return {history + own.begin, added + own.begin, op_.length - 1, width_, own.size()};
  }

  Range columns_of(const Worker& worker) const {
    constexpr size_t kUnit = kCacheLine / sizeof(float);
    const Range lines = even_piece(divide_up(width_, kUnit), worker.index, worker.pool.size());
    return {std::min(lines.begin * kUnit, width_), std::min(lines.end * kUnit, width_)};
  }

  const Compilation& c_;
  op::Convolution op_;
  size_t width_;
  std::vector<float> taps_;    // [length][width]
  PageStore::Region history_;  // [length - 1][width]
  GuessLog log_;
};

}  // namespace

void compile(Compilation& c, const op::Convolution& convolution) {
  const auto layer = std::make_shared<ConvolutionLayer>(c, convolution);
  c.schedule.add_pool_task(Rows::tokens, {c[convolution.in], c[convolution.out]},
                           [layer](const Worker& worker) { layer->run(worker); });
  add_keeper(c, layer);
}

}  // namespace yoke::cpu

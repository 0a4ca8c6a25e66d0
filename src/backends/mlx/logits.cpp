#include "backends/mlx/logits.h"

#include <algorithm>

#include "base/floats.h"

namespace yoke::mlx {
namespace {

bool needs_only_the_best(Sampler::Row row) {
  const Sampler::Narrowing narrowing = Sampler::narrowing_for(row);
  return narrowing.count == 1 && narrowing.temperature == 0;
}

void read_floats(const mx::array& from, size_t first, std::span<float> to) {
  if (to.empty()) return;
  if (from.dtype() == mx::float32) {
    std::copy_n(from.data<float>() + first, to.size(), to.begin());
    return;
  }
  const std::span bits(from.data<uint16_t>() + first, to.size());
  if (from.dtype() == mx::bfloat16) {
    std::ranges::transform(bits, to.begin(), [](uint16_t each) { return float_from_bf16(each); });
  } else {
    std::ranges::transform(bits, to.begin(), [](uint16_t each) { return float_from_f16(each); });
  }
}

}  // namespace

Logits::Logits(const mx::array& values, const Step& step) : rows(mx::contiguous(values)) {
  bool needs_the_best = false;
  Sampler::for_each_row(step, [&](Sampler::Row row, size_t) { needs_the_best |= needs_only_the_best(row); });
  if (values.size() == 0 || !needs_the_best) return;
  best_indices = mx::argmax(rows, 1, /*keepdims=*/true);
  best_values = mx::max(rows, 1, /*keepdims=*/true);  // Unlike the argmax, it notices a NaN.
}

Arrays Logits::arrays() const { return best_indices ? Arrays{rows, *best_indices, *best_values} : Arrays{rows}; }

LogitReader::LogitReader(Group& group, const Share& share, const op::Sample& sample, const StepLimits& limits)
    : sampler_(group, share, sample.offsets, limits), first_token_(sample.offsets[share.member()]) {}

void LogitReader::run(const Step& step, const Logits& logits, StepResult& result) {
  const size_t width = logits.rows.shape(1);
  rows_.resize(logits.rows.size());
  std::vector<Sampler::Candidate> best(logits.rows.shape(0));
  std::vector<std::span<const Sampler::Candidate>> shortlists(best.size());
  Sampler::for_each_row(step, [&](Sampler::Row sampled, size_t row) {
    if (logits.best_indices && needs_only_the_best(sampled)) {
      best[row].token = static_cast<TokenId>(first_token_ + logits.best_indices->data<uint32_t>()[row]);
      read_floats(*logits.best_values, row, {&best[row].score, 1});
      shortlists[row] = {&best[row], 1};
    } else {
      read_floats(logits.rows, row * width, std::span(rows_).subspan(row * width, width));
    }
  });
  sampler_.run(step, rows_, result, shortlists);
}

}  // namespace yoke::mlx

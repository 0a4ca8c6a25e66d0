#include "backends/cuda/sampling.h"

#include <cmath>

#include "base/hash.h"

namespace yoke::cuda {

ShortlistRequest shortlist_request(const SequenceStep& sequence) {
  const Sampling& s = sequence.sampling;
  if (sequence.output != Output::sample || sequence.wants_logprobs || !sequence.allowed.empty() || !s.logit_bias.empty() || s.has_penalties()) return {};
  if (s.temperature == 0 || s.top_k == 1) return {0, 0, 1};
  if (s.top_k == 0 && s.top_p >= 1 && s.min_p <= 0) return {random_bits(random_bits(s.seed, 0), sequence.position + sequence.tokens.size()), s.temperature, 1};
  return {0, 0, s.top_k <= 256 ? static_cast<int>(s.top_k) : 0};
}

DeviceSampler::DeviceSampler(const Program& program, const op::Sample& sample, const StepLimits& limits, Group& group,
                             const Stream& stream, const Buffer* logits)
    : stream_(stream),
      logits_(logits),
      first_token_(sample.offsets[program.share.member()]),
      width_(program[sample.logits].width),
      shortlists_(Memory::pinned(limits.output_rows * sizeof(Shortlist), "samples")),
      rows_(Memory::pinned(limits.output_rows * width_ * sizeof(float), "logits")),
      sampler_(group, program.share, sample.offsets, limits) {}

void DeviceSampler::launch(const Batch& batch, uint32_t* scratch) const {
  make_shortlists(stream_.queue(), logits_->view, static_cast<int>(width_), static_cast<int>(first_token_),
                  batch.count(Rows::outputs), batch.shortlist_requests(), scratch, shortlists_.data<Shortlist>());
}

void DeviceSampler::finish(const Step& step, StepResult& result) {
  size_t row = 0;
  for (const SequenceStep& sequence : step.sequences) {
    const Shortlist& list = shortlists_.data<Shortlist>()[row];
    float* own = rows_.data<float>() + row * width_;
    if (shortlist_request(sequence).count != 0 && list.count <= Shortlist::kMost) {
      std::fill_n(own, width_, -INFINITY);
      for (int i = 0; i < list.count; ++i) own[list.entries[i].token - first_token_] = list.entries[i].logit;
    } else {
      const size_t pitch = logits_->view.pitch;
      stream_.copy_rows(own, width_ * sizeof(float), logits_->data<float>() + row * pitch, pitch * sizeof(float),
                        width_ * sizeof(float), sequence.output_rows());
    }
    row += sequence.output_rows();
  }
  if (row == 0) return;
  stream_.wait();
  sampler_.run(step, {rows_.data<float>(), row * width_}, result);
}

}  // namespace yoke::cuda

#include "backends/cuda/sampling.h"

namespace yoke::cuda {

static_assert(sizeof(Shortlist::Entry) == sizeof(Sampler::Candidate));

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
  usable_.clear();
  for (const SequenceStep& sequence : step.sequences) {
    const size_t row = usable_.size(), pitch = logits_->view.pitch;
    usable_.resize(row + sequence.output_rows());
    size_t narrowed = 0;
    for (size_t i = 0; i < sequence.sample_count(); ++i) {
      const Shortlist& list = shortlists_.data<Shortlist>()[row + i];
      if (Sampler::narrowing_for({sequence, i}).count == 0 || list.count > Shortlist::kMost) continue;
      usable_[row + i] = {reinterpret_cast<const Sampler::Candidate*>(list.entries), static_cast<size_t>(list.count)};
      ++narrowed;
    }
    if (narrowed == sequence.output_rows()) continue;
    stream_.copy_rows(rows_.data<float>() + row * width_, width_ * sizeof(float), logits_->data<float>() + row * pitch,
                      pitch * sizeof(float), width_ * sizeof(float), sequence.output_rows());
  }
  if (usable_.empty()) return;
  stream_.wait();
  sampler_.run(step, {rows_.data<float>(), usable_.size() * width_}, result, usable_);
}

}  // namespace yoke::cuda

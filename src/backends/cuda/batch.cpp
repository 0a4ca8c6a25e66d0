#include "backends/cuda/batch.h"

#include <algorithm>

#include "program/sampler.h"

namespace yoke::cuda {

static_assert(kMostGuesses + 2 <= kShortTokens);

Batch::Batch(const StepLimits& limits, const Stream& stream)
    : stream_(stream),
      sequences_offset_(limits.output_rows * sizeof(ShortlistRequest)),
      tokens_offset_(sequences_offset_ + limits.sequences * sizeof(SequenceRows)),
      host_(Memory::pinned(tokens_offset_ + limits.tokens * sizeof(TokenRow), "a Step")),
      device_(Memory::on_device(tokens_offset_ + limits.tokens * sizeof(TokenRow), "a Step")) {}

void Batch::begin(const Step& step) {
  const auto is_short = [](const SequenceStep& sequence) { return sequence.tokens.size() <= kShortTokens; };
  auto* tokens = at<TokenRow>(host_, tokens_offset_);
  auto* shorts = at<SequenceRows>(host_, sequences_offset_);
  SequenceRows* longs = shorts + std::ranges::count_if(step.sequences, is_short);
  shape_ = {step.part};
  for (const SequenceStep& sequence : step.sequences) {
    const SequenceRows rows{static_cast<int>(sequence.sequence),
                            static_cast<int>(sequence.position),
                            shape_.tokens,
                            static_cast<int>(sequence.tokens.size()),
                            shape_.delta_chunks,
                            static_cast<int>(sequence.guesses)};
    if (is_short(sequence)) {
      shorts[shape_.short_sequences++] = rows;
      shape_.most_short_tokens = std::max(shape_.most_short_tokens, rows.tokens);
    } else {
      longs[shape_.long_sequences++] = rows;
      shape_.most_long_tokens = std::max(shape_.most_long_tokens, rows.tokens);
      shape_.delta_chunks += static_cast<int>(divide_up(rows.tokens, kDeltaChunk));
    }
    for (int i = 0; i < rows.tokens; ++i)
      tokens[shape_.tokens++] = {sequence.tokens[i], rows.position + i, rows.sequence};
    for (size_t i = 0; i < sequence.output_rows(); ++i, ++shape_.outputs) {
      const Sampler::Narrowing narrowing = Sampler::narrowing_for({sequence, i});
      tokens[shape_.outputs].picked = shape_.tokens - static_cast<int>(sequence.output_rows() - i);
      at<ShortlistRequest>(host_, 0)[shape_.outputs] = {narrowing.key, narrowing.temperature,
                                                        static_cast<int>(narrowing.count)};
    }
  }
  stream_.copy(device_.data(), host_.data(), tokens_offset_ + shape_.tokens * sizeof(TokenRow));
}

SequenceList Batch::short_sequences() const {
  return {at<SequenceRows>(device_, sequences_offset_), shape_.short_sequences, shape_.most_short_tokens};
}

SequenceList Batch::long_sequences() const {
  return {short_sequences().entries + shape_.short_sequences, shape_.long_sequences, shape_.most_long_tokens};
}

SequenceList Batch::sequences() const {
  return {short_sequences().entries, shape_.short_sequences + shape_.long_sequences,
          std::max(shape_.most_short_tokens, shape_.most_long_tokens)};
}

}  // namespace yoke::cuda

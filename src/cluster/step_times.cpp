#include "cluster/step_times.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace yoke {
namespace {

constexpr double kMargin = 10;
// A device may compile kernels or record a graph for the first Step of a size.
constexpr double kFirstUseS = 60;
// Of weights, for each token. This is all that is known before the first Step.
constexpr double kSlowestBytesPerS = 1e9;

size_t class_of(StepTimes::Size size) { return std::bit_width(static_cast<uint32_t>(size.tokens) / 2); }

}  // namespace

StepTimes::Size::Size(const Step& step) {
  for (const SequenceStep& sequence : step.sequences) {
    const auto count = static_cast<double>(sequence.tokens.size() + sequence.wanted_drafts);
    tokens += count;
    keys += count * (sequence.position + count);
  }
}

// A time is a constant and a multiple each of the tokens and the keys. So any earlier one, scaled up by whichever of
// the two has grown more, is an upper bound.
double StepTimes::allowance_s(Size size) const {
  constexpr double kUnknown = std::numeric_limits<double>::infinity();
  double bound = kUnknown;
  for (const Timing& earlier : latest_) {
    if (earlier.tokens == 0) continue;
    bound = std::min(bound, earlier.seconds * std::max({1.0, size.tokens / earlier.tokens, size.keys / earlier.keys}));
  }
  if (bound == kUnknown) bound = size.tokens * weight_bytes_ / kSlowestBytesPerS;
  return kMargin * bound + (latest_[class_of(size)].tokens == 0 ? kFirstUseS : 0);
}

void StepTimes::record(Size size, double seconds) {
  // A Step of cache commands alone reads no weights, and so bounds nothing.
  if (size.tokens > 1) latest_[class_of(size)] = {size.tokens, size.keys, seconds};
}

}  // namespace yoke

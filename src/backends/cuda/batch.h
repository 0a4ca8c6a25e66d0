#pragma once

#include "backends/cuda/kernels/shortlist.h"
#include "backends/cuda/runtime.h"
#include "program/program.h"
#include "program/step.h"

namespace yoke::cuda {

// The current Step, as the kernels read it. Its addresses on the device never change.
class Batch {
 public:
  // All that the launches depend on. Steps of one shape can share a graph.
  struct Shape {
    ProgramPart part = ProgramPart::model;
    int tokens = 0, outputs = 0;
    int short_sequences = 0, most_short_tokens = 0;
    int long_sequences = 0, most_long_tokens = 0, delta_chunks = 0;

    auto operator<=>(const Shape&) const = default;
  };

  Batch(const StepLimits& limits, const Stream& stream);

  // With the stream idle, or busy only with what reads nothing of it.
  void begin(const Step& step);

  const Shape& shape() const { return shape_; }
  int count(Rows rows) const { return rows == Rows::tokens ? shape_.tokens : shape_.outputs; }
  const TokenRow* tokens() const { return at<TokenRow>(device_, tokens_offset_); }
  const ShortlistRequest* shortlist_requests() const { return at<ShortlistRequest>(device_, 0); }
  SequenceList short_sequences() const;
  SequenceList long_sequences() const;
  SequenceList sequences() const;

 private:
  template <class T>
  static T* at(const Memory& memory, size_t offset) {
    return reinterpret_cast<T*>(memory.data() + offset);
  }

  const Stream& stream_;
  size_t sequences_offset_, tokens_offset_;
  Memory host_, device_;  // A request for each output, the short sequences, the long ones, and the tokens.
  Shape shape_;
};

}  // namespace yoke::cuda

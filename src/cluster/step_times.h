#pragma once

#include <array>
#include <cstdint>

#include "program/step.h"

namespace yoke {

// How long a Step may take on this rank, judged from earlier ones. Nothing here allocates.
class StepTimes {
 public:
  struct Size {
    explicit Size(const Step& step);

    double tokens = 1;
    double keys = 1;  // That attention reads, summed over the tokens.
  };

  explicit StepTimes(uint64_t weight_bytes = 0) : weight_bytes_(static_cast<double>(weight_bytes)) {}

  // Far beyond the time that it should take.
  double allowance_s(Size size) const;
  void record(Size size, double seconds);

 private:
  struct Timing {
    double tokens = 0, keys = 0, seconds = 0;
  };

  double weight_bytes_;
  std::array<Timing, 32> latest_{};  // By the binary logarithm of the tokens.
};

}  // namespace yoke

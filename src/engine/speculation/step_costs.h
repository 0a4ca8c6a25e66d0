#pragma once

#include <bitset>
#include <cstddef>

namespace yoke {

// Learns what guessing costs on this cluster, in units of a Step of one row: a Step of n rows takes
// 1 + row() * (n - 1), and each round of the drafter adds draft(). Only neighbouring Steps are compared, so a machine
// that drifts or a context that grows does no harm.
class StepCosts {
 public:
  double row() const;
  double draft() const { return draft_.value(); }
  double of_rows(size_t rows) const { return 1 + row() * static_cast<double>(rows - 1); }

  // Of a Step without prompts.
  void record(size_t rows, double model_s, size_t draft_rounds, double drafter_s);

 private:
  // A weighted mean that returns to what is assumed while nothing is measured, so that a bad spell cannot end guessing
  // for good.
  class FadingMean {
   public:
    explicit FadingMean(double assumed) : assumed_(assumed) {}

    double value() const { return (assumed_ + sum_) / (1 + weight_); }
    void fade(double factor) { sum_ *= factor, weight_ *= factor; }
    void add(double sample, double weight);

   private:
    double assumed_, sum_ = 0, weight_ = 0;
  };

  FadingMean row_{0.1}, draft_{0.1};
  std::bitset<256> was_seen_;  // By rows.
  size_t last_rows_ = 0;
  double last_s_ = 0;
};

}  // namespace yoke

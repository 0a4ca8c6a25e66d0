#pragma once

#include <cstdint>

#include "comm/group.h"
#include "program/operations.h"

namespace yoke::cpu {

// Runs a Program's sums and gathers on thread 0, either to their end or, in a halved Step, only to their start.
class Exchanger {
 public:
  Exchanger(Group& group, Range team) : group_(group), team_(team) {}

  uint64_t expert_bytes_sent() const { return expert_bytes_sent_; }
  void set_overlapping(bool overlaps) { overlaps_ = overlaps; }

  void all_sum(std::span<float> values, SumPrecision precision, op::Cargo cargo) {
    carries_experts_ = cargo == op::Cargo::expert_outputs, sent_before_ = group_.bytes_sent();
    if (overlaps_) return group_.start_all_sum(team_, values, precision);
    group_.all_sum(team_, values, precision);
    finish();
  }
  void all_gather(std::span<std::byte> bytes, std::span<const size_t> offsets) {
    overlaps_ ? group_.start_all_gather(team_, bytes, offsets) : group_.all_gather(team_, bytes, offsets);
  }

  void advance() {
    if (overlaps_) group_.advance();
  }
  void finish() {
    group_.finish();
    if (carries_experts_) expert_bytes_sent_ += group_.bytes_sent() - sent_before_;
    carries_experts_ = false;
  }

 private:
  Group& group_;
  Range team_;
  bool overlaps_ = false, carries_experts_ = false;
  uint64_t sent_before_ = 0, expert_bytes_sent_ = 0;
};

}  // namespace yoke::cpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "comm/group.h"
#include "comm/links.h"

namespace yoke {

// Group's collectives. Each is one or two direct exchanges between all members, which drives every link at once.
class Collectives {
 public:
  explicit Collectives(Links& links) : links_(links) {}

  // One is under way at a time, until finish().
  void start_sum(Range team, std::span<float> values, SumPrecision precision);
  void start_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets);
  void advance();
  void finish();

 private:
  // What the messages under way carry.
  enum class Round : uint8_t { none, all_terms, terms_of_pieces, pieces };

  void require_member(Range team);
  // Sends outgoing(i) to each other member i and receives incoming(i) from it. Members are counted from team_.begin.
  template <class Outgoing, class Incoming>
  void post(Outgoing outgoing, Incoming incoming);
  template <class Value>
  void post_terms(std::span<Value> values, std::vector<Value>& inbox);
  template <class Value>
  void add_terms(std::span<Value> values, const std::vector<Value>& inbox);
  void end_round();
  // The part of `values` that a member adds up.
  template <class Value>
  std::span<Value> piece_of(std::span<Value> values, size_t member) const;
  size_t self() const { return links_.rank() - team_.begin; }
  bool rounds() const { return purpose_.operation == Operation::bf16_sum; }

  Links& links_;
  Round round_ = Round::none;
  Range team_;
  Purpose purpose_;
  std::span<float> values_;  // Of a sum.
  std::vector<Links::Request> requests_;
  std::vector<float> fp32_inbox_;     // [members, own piece]
  std::vector<uint16_t> bf16_inbox_;  // [members, own piece]
  std::vector<uint16_t> rounded_;     // [values]
};

}  // namespace yoke

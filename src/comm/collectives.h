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

  void all_sum(Range team, std::span<float> values, SumPrecision precision);
  void all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets);

 private:
  void require_member(Range team);
  // Sends outgoing(i) to each other member i and receives incoming(i) from it. Members are counted from team.begin.
  template <class Outgoing, class Incoming>
  void exchange(Range team, Purpose purpose, Outgoing outgoing, Incoming incoming);
  // Member i ends with the team's sum of piece(i).
  template <class Value, class Piece>
  void reduce(Range team, Purpose purpose, Piece piece, std::vector<Value>& inbox);
  template <class Piece>
  void gather(Range team, Purpose purpose, Piece piece);
  template <class Value>
  void sum_by_pieces(Range team, Purpose purpose, std::span<Value> values, std::vector<Value>& inbox);

  Links& links_;
  std::vector<Links::Request> requests_;
  std::vector<float> fp32_inbox_;     // [members, own piece]
  std::vector<uint16_t> bf16_inbox_;  // [members, own piece]
  std::vector<uint16_t> rounded_;     // [values]
};

}  // namespace yoke

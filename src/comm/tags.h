// What travels with every message.
#pragma once

#include <cstddef>
#include <cstdint>

namespace yoke {

inline constexpr size_t kMaxRanks = 256;  // Also UCX's limit on the endpoints of a TCP worker.
// A strand is one of the parallel ways between two ranks: a cable, or a chain of cables through relays.
inline constexpr size_t kMaxStrands = 8;

// Messages between two ranks are matched in order within a topic. The first topics are the lanes.
enum class Topic : uint8_t { activations, samples, collectives, membership };

enum class Operation : uint8_t { message, exact_sum, bf16_sum, gather };

// What a message is part of. Both ends must agree on it, so that ranks that are out of step get an error even when
// their pieces happen to be equally long.
struct Purpose {
  Operation operation = Operation::message;
  uint64_t whole_bytes = 0;

  bool operator==(const Purpose&) const = default;
};

// One direction of one strand.
struct Flow {
  size_t sender = 0, receiver = 0, strand = 0;
};

// From the high bits down: sender (8), receiver (8), strand (3), topic (2), operation (2), whole bytes (41).
namespace tags {

inline constexpr int kSenderShift = 56, kReceiverShift = 48, kStrandShift = 45, kTopicShift = 43, kOperationShift = 41;
inline constexpr uint64_t kFlowBits = ~uint64_t{0} << kStrandShift, kMatchedBits = ~uint64_t{0} << kTopicShift;

constexpr uint64_t make(Flow flow, Topic topic, Purpose purpose = {}) {
  return uint64_t{flow.sender} << kSenderShift | uint64_t{flow.receiver} << kReceiverShift |
         uint64_t{flow.strand} << kStrandShift | static_cast<uint64_t>(topic) << kTopicShift |
         static_cast<uint64_t>(purpose.operation) << kOperationShift | purpose.whole_bytes;
}

constexpr Topic topic_of(uint64_t tag) { return static_cast<Topic>(tag >> kTopicShift & 3); }

constexpr Purpose purpose_of(uint64_t tag) {
  return {static_cast<Operation>(tag >> kOperationShift & 3), tag & ((uint64_t{1} << kOperationShift) - 1)};
}

}  // namespace tags

// The last message on a strand, in the membership topic, is the failure that ended it, or empty.
inline constexpr size_t kLongestFarewell = 511;

}  // namespace yoke

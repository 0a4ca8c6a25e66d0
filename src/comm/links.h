#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/cable.h"
#include "comm/group.h"
#include "comm/process_watch.h"

namespace yoke {

// Messages between two ranks are matched in order within a channel. The first channels are the lanes.
enum class Channel : uint8_t { activations, samples, collectives, membership };

enum class Operation : uint8_t { message, exact_sum, bf16_sum, gather };

// What a message is part of. It travels in the tag and both ends must agree on it, so that ranks that are out of step
// get an error even when their pieces happen to be equally long.
struct Purpose {
  Operation operation = Operation::message;
  uint64_t whole_bytes = 0;

  bool operator==(const Purpose&) const = default;
};

// One rank's point-to-point links to all the others: requests, waiting and failure.
//
// A failure closes the links before it is thrown, so no buffer is touched after the stack has unwound.
class Links {
 public:
  using Request = Group::Request;

  explicit Links(const GroupOptions& options);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  ~Links();

  const std::string& address() const { return address_; }
  // Returns when every rank has called it.
  void connect(const std::vector<std::string>& addresses);

  size_t rank() const { return options_.rank; }
  size_t size() const { return options_.size; }
  std::string_view transport_name() const;
  uint64_t bytes_sent() const { return bytes_sent_; }

  Request start_send(size_t peer, Channel channel, Purpose purpose, std::span<const std::byte> bytes);
  Request start_receive(size_t peer, Channel channel, Purpose purpose, std::span<std::byte> bytes);
  void wait(std::span<const Request> requests);

  void cancel() { cancelled_ = true; }
  // Throws after a failure or cancel().
  void require_intact();

 private:
  struct Slot {
    Cable::Transfer transfer;
    size_t peer = 0, bytes = 0;
    Purpose purpose;
    bool active = false;
  };
  // The last message of a rank that closes its links: the failure that made it do so, or nothing. Ends with a zero.
  using Farewell = std::array<char, 256>;
  struct Peer {
    Farewell farewell{};
    std::optional<Cable::Transfer> farewell_receive;
    std::optional<ProcessWatch> process;  // For shared memory, which has no connection to break.
    bool has_left = false, has_ended = false;
  };

  void open_endpoints(const std::vector<std::string>& addresses);
  void require_peer(size_t peer);
  Request occupy_slot(const Slot& slot);
  // Frees the slot and returns true if its transfer has ended well.
  bool try_finish(Request request);
  bool is_gone(size_t peer);
  void check_on_peers(Seconds waited);
  void drain();

  [[noreturn]] void fail_for_peer(size_t peer, const char* transfer_error = nullptr);
  [[noreturn]] void fail_for_deadline(std::span<const Request> requests);
  [[noreturn]] void fail_links(std::string reason);
  void close();

  GroupOptions options_;
  std::string address_, failure_;
  std::vector<Peer> peers_;  // [size] once connecting has begun.
  Farewell own_farewell_{};
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_slots_;
  uint64_t bytes_sent_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::optional<Cable> cable_;  // Absent in a group of one and after a failure.
};

}  // namespace yoke

#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/cable.h"
#include "comm/group.h"
#include "comm/process_watch.h"
#include "comm/tags.h"

namespace yoke {

class Joining;
class Relay;
struct Wiring;

// One rank's point-to-point links to all the others: requests, striping, waiting and failure.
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
  const std::string& transport_name() const { return transport_name_; }
  const std::vector<PeerLink>& report() const { return report_; }
  const std::vector<std::string>& notices() const { return notices_; }
  uint64_t bytes_sent() const { return bytes_sent_; }

  Request start_send(size_t peer, Topic topic, Purpose purpose, std::span<const std::byte> bytes);
  Request start_receive(size_t peer, Topic topic, Purpose purpose, std::span<std::byte> bytes);
  void wait(std::span<const Request> requests);
  // Moves what can move now, and removes the requests that have ended.
  void test(std::vector<Request>& requests);

  void cancel() { cancelled_ = true; }
  GroupActivity activity() const;
  // Throws after a failure or cancel().
  void require_intact();

 private:
  static constexpr size_t kMaxPieces = 2 * kMaxStrands;

  struct OpenCable {
    std::unique_ptr<Cable> cable;
    size_t pieces = 0;  // Under way.
  };
  // Each has a farewell of its own, which says that nothing more will come over it.
  struct Strand {
    OpenCable* open = nullptr;
    Cable::Endpoint endpoint = 0;
    Range share;  // Of the peer's total weight.
    std::array<char, kLongestFarewell + 1> farewell{};
    std::optional<Cable::Transfer> farewell_receive;
    bool has_left = false;

    const char* fault() const { return open->cable->fault(endpoint); }
  };
  struct Peer {
    std::vector<Strand> strands;
    size_t neighbour = 0;  // The peer itself, or the first relay.
    std::optional<ProcessWatch> process;
    bool has_ended = false;
  };
  struct Piece {
    Cable::Transfer transfer;
    size_t strand = 0, bytes = 0;
  };
  struct Slot {
    size_t peer = 0;
    Purpose purpose;
    bool active = false;
    size_t unfinished = 0;  // The first so many of the pieces.
    std::array<Piece, kMaxPieces> pieces;
  };

  void adopt(Wiring wiring);
  void greet();
  void require_peer(size_t peer);
  Request occupy_slot(size_t peer, Purpose purpose);
  // Cuts a message of `bytes` as both ends do, and gives each piece to start(strand, range).
  template <class Start>
  Request start_pieces(size_t peer, Purpose purpose, size_t bytes, Start start);
  void add_piece(Request request, const Piece& piece);
  // Frees the slot and returns true if all its transfers have ended well.
  bool try_finish(Request request);
  // Returns whether the piece has ended, and then puts the slot's last unfinished one in its place.
  bool try_finish_piece(Slot& slot, size_t index);
  // Polls the cables that have pieces under way, or all of them. Returns whether anything happened.
  bool progress(bool everywhere);
  bool is_gone(size_t peer, size_t strand);
  void check_on_peers(Seconds waited);
  // `plugged_at` is when in this wait all the cables with pieces under way were last seen to be up.
  void check_on_cables(Seconds waited, Seconds& plugged_at);
  void note_long_wait(std::span<const Request> requests);
  void drain();

  [[noreturn]] void fail_for_peer(size_t peer, size_t strand, const char* transfer_error = nullptr);
  [[noreturn]] void fail_for_deadline(std::span<const Request> requests);
  [[noreturn]] void fail_links(std::string reason);
  void say_farewell();
  void close();

  GroupOptions options_;
  std::string address_, transport_name_, failure_;
  std::vector<PeerLink> report_;
  std::vector<std::string> notices_;
  std::vector<Peer> peers_;  // [size] once connecting has begun.
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_slots_;
  uint64_t waits_ = 0;
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::atomic<bool> cancelled_ = false, is_waiting_ = false;
  std::atomic<uint64_t> polls_ = 0, moves_ = 0;  // These three are as in GroupActivity.
  GroupActivity::Wait long_wait_;
  mutable std::mutex long_wait_mutex_;
  std::unique_ptr<Joining> joining_;  // Until connected.
  std::unique_ptr<Relay> relay_;
  std::vector<OpenCable> cables_;  // Empty in a group of one and after a failure.
};

}  // namespace yoke

#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cluster/network/node_client.h"
#include "cluster/node.h"
#include "cluster/rank_handle.h"
#include "cluster/shipping/message_link.h"

namespace yoke {

// Rank processes, and the messages that they have sent. Each node has a *seat*, which holds at most one process. The
// *ranks* are the seats that are lined up for the present Group.
//
// After a fault every wait throws a Disruption that names the culprit, until reset().
class Ranks {
 public:
  struct Options {
    std::filesystem::path program;  // Runs the local ones; see LocalRank.
    Seconds deadline = kDefaultFaultDeadline;
    std::function<void()> on_fault;  // Called on any thread.
  };

  // With a rank on each of the nodes.
  Ranks(std::span<const Node> nodes, const std::filesystem::path& program, Seconds deadline = kDefaultFaultDeadline);
  // With so many empty seats.
  Ranks(size_t seats, Options options);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  // An `index` is that of a seat.
  void start_local(size_t index);
  void attach(size_t index, NodeLease lease);
  void vacate(size_t index);
  bool is_occupied(size_t seat) const { return seats_[seat].handle != nullptr; }
  bool is_cut_off(size_t seat) const;
  // What its process has loaded and can keep, in any form that the caller likes. Empty for a new process.
  std::string& share(size_t seat) { return seats_[seat].share; }

  // `nodes` has one for each of `seats`. Call reset() next.
  void line_up(std::vector<size_t> seats, std::span<const Node> nodes);
  // Makes every process ready to join a Group. One with a share() that has not failed leaves its Group and keeps its
  // weights, and any other is started afresh.
  void reset();

  // By rank.
  size_t size() const { return lineup_.size(); }
  // Neither waits for a rank.
  void send(size_t rank, const HeadMessage& message) { post(seat_of(rank), encode(message)); }
  void broadcast(const HeadMessage& message);
  // Makes a Group of the ranks. `deadline` is for any one wait in it, even for a rank that is at work.
  std::vector<Joined> join(std::span<const Node> nodes, Transport transport,
                           Seconds deadline = GroupOptions().deadline);
  MessageLink& parcels(size_t rank) { return *seat_of(rank).parcels; }

  template <class Message>
  Message await(size_t rank) {
    RankMessage message = await_any(rank);
    if (!std::holds_alternative<Message>(message)) fail("{} answered out of order", seat_of(rank).name);
    return std::get<Message>(std::move(message));
  }
  template <class Message>
  std::vector<Message> await_all() {
    std::vector<Message> all(size());
    for (size_t rank = 0; rank < all.size(); ++rank) all[rank] = await<Message>(rank);
    return all;
  }
  // Whether await() would return or throw at once.
  bool is_answered_within(size_t rank, Seconds patience);
  // After a Disruption: the answer of a rank that had already given it.
  bool has_answered(size_t rank) const;
  // Those since the last call, the first cause first. A `node` is a seat.
  std::vector<Fault> take_faults();
  void kill();

  // These are safe from any thread.
  std::optional<std::string> disruption() const;
  Gauges gauges(size_t seat) const;
  bool has_faults() const { return has_faults_; }
  void blame(size_t rank, Failure failure) { deliver(lineup_[rank], std::move(failure)); }
  void close_parcels();
  // Makes every wait throw an Error, for good.
  void abandon();

 private:
  struct Seat {
    std::string name, share;
    bool is_local = false, is_lined_up = false;
    bool is_new = true;  // Its process has been told nothing.
    bool has_failed = false, is_cut_off = false;
    // Until it is answered, what comes is left over from the previous Group or, for a restart, the previous process.
    std::optional<Halt> halt;
    std::deque<RankMessage> inbox;
    std::optional<MailboxLink> parcels;
    uint64_t orders = 0;  // As in a Pulse.
    Pulse pulse;
    Clock::time_point pulse_time;
    std::unique_ptr<RankHandle> handle;
  };

  Seat& seat_of(size_t rank) { return seats_[lineup_[rank]]; }
  RankHandle::Listener listener_for(size_t seat);
  void post(Seat& seat, std::string_view order);
  void renew(Seat& seat);
  void await_halts();
  RankMessage await_any(size_t rank);
  void deliver(size_t seat, RankMessage message);

  // With the mutex held. The first three return whether there is a new fault.
  bool take(size_t index, RankMessage message);
  bool take_failure(size_t index, const Failure& failure);
  bool look_for_standstill();
  void await_the_cause(std::unique_lock<std::mutex>& lock);
  void throw_if_disrupted(std::unique_lock<std::mutex>& lock);

  Options options_;
  mutable std::mutex mutex_;
  std::condition_variable delivered_;
  std::vector<size_t> lineup_;
  std::vector<Fault> faults_;
  std::optional<Fault> complaint_;  // Of a rank about its peers, which may well know better what happened.
  std::optional<std::string> disruption_;
  std::atomic<bool> has_faults_ = false;
  bool is_abandoned_ = false;
  uint64_t halts_ = 0;
  std::deque<Seat> seats_;
};

}  // namespace yoke

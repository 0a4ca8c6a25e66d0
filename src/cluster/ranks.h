#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cluster/node.h"
#include "cluster/rank_handle.h"
#include "cluster/shipping/message_link.h"

namespace yoke {

// A rank on each of some nodes, and the messages that they have sent. Once one fails, every wait throws an Error that
// names it.
class Ranks {
 public:
  // `program` runs the local ones; see LocalRank.
  Ranks(std::span<const Node> nodes, const std::filesystem::path& program);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  size_t size() const { return handles_.size(); }
  // Neither waits for a rank.
  void send(size_t rank, const HeadMessage& message) { handles_[rank]->send(encode(message)); }
  void broadcast(const HeadMessage& message);
  // Makes a Group of the ranks. `nodes` are the constructor's.
  std::vector<Joined> join(std::span<const Node> nodes, Transport transport,
                           Seconds deadline = GroupOptions().deadline);
  MessageLink& parcels(size_t rank) { return parcels_[rank]; }

  template <class Message>
  Message await(size_t rank) {
    RankMessage message = await_any(rank);
    if (!std::holds_alternative<Message>(message)) fail("{} answered out of order", names_[rank]);
    return std::get<Message>(std::move(message));
  }
  template <class Message>
  std::vector<Message> await_all() {
    std::vector<Message> all(size());
    for (size_t rank = 0; rank < all.size(); ++rank) all[rank] = await<Message>(rank);
    return all;
  }

  // These are safe from any thread.
  std::optional<std::string> failure() const;
  void blame(size_t rank, std::string fault) { deliver(rank, Failure{std::move(fault)}); }
  void kill();

 private:
  void deliver(size_t rank, RankMessage message);
  RankMessage await_any(size_t rank);

  std::vector<std::string> names_;
  std::deque<MailboxLink> parcels_;
  mutable std::mutex mutex_;
  std::condition_variable delivered_;
  std::vector<std::deque<RankMessage>> inboxes_;
  std::optional<Failure> failure_;
  std::vector<std::unique_ptr<RankHandle>> handles_;  // Last, since their threads use the rest.
};

}  // namespace yoke

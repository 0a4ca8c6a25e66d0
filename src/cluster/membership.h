#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "cluster/network/node_client.h"
#include "cluster/node.h"

namespace yoke {

// Which of a head's nodes can be used, and how they are reached. While some are lost, a thread looks for them.
class Membership {
 public:
  // `on_return` is called on that thread.
  Membership(std::vector<Node> nodes, Seconds deadline, std::function<void()> on_return);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  size_t size() const { return members_.size(); }
  const Node& node(size_t index) const { return members_[index].node; }
  // Why it is lost; empty if it is not.
  const std::string& absence(size_t index) const { return members_[index].absence; }

  // These two are for a remote node, and throw if it cannot be had.
  NodeLease claim(size_t index);
  // After its connection was lost. Tries all its addresses, also by way of the `relays`, and changes its route.
  NodeLease reclaim(size_t index, std::span<const size_t> relays);

  // It is taken back when it answers.
  void lose(size_t index, std::string reason);
  // For one that answers but keeps failing. It is tried again after a minute, after two, four and eight, and no more.
  void suspend(size_t index, std::string reason);

  bool has_returns() const { return has_returns_; }  // Safe from any thread.
  // Returns which nodes are no longer lost.
  std::vector<size_t> take_back();

 private:
  struct Member {
    Node node;
    Route first_route;
    Claimed known;  // From the latest claim.
    std::string absence;
    size_t suspensions = 0;  // In a row, with less than an hour between them.
    Clock::time_point suspended_at;
    std::optional<Clock::time_point> next_look;
    std::optional<Node> found;
  };

  void mark_lost(size_t index, std::string reason, std::optional<Seconds> wait);
  NodeLease lease(size_t index, NodeClient client, const std::string& node_id);
  void look_for_the_lost();
  std::optional<Node> look_for(const Member& member) const;
  // For a node that should answer at once.
  Seconds glance() const { return std::clamp(deadline_ / 5, Seconds(1), Seconds(2)); }

  Seconds deadline_;
  std::function<void()> on_return_;
  std::string ticket_;
  std::mutex mutex_;  // For changes to the members, and for the thread's reading of them.
  std::condition_variable changed_;
  std::vector<Member> members_;
  std::atomic<bool> has_returns_ = false;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace yoke

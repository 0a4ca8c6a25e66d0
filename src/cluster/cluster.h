#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "cluster/deployment.h"
#include "cluster/local_rank.h"

namespace yoke {

// The ranks of a Deployment, seen from the head. Once a rank fails, every wait throws an Error that names it.
class Cluster {
 public:
  // Returns when every rank has loaded its share.
  explicit Cluster(const Deployment& deployment);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  // Returns at once. Several Steps may be in flight, and their results come back in order.
  void submit(Step step);
  StepResult next_result();
  size_t steps_in_flight() const { return steps_in_flight_; }

  // With no Step in flight.
  std::vector<Report> reports();

  // What every wait would now throw, if a rank has failed. Safe from any thread.
  std::optional<std::string> failure() const;

 private:
  void start(const Deployment& deployment);
  void kill_ranks();
  void broadcast(const HeadMessage& message);
  void deliver(size_t rank, RankMessage message);
  template <class Message>
  Message await(size_t rank);
  std::vector<Report> await_reports();

  mutable std::mutex mutex_;
  std::condition_variable delivered_;
  std::vector<std::deque<RankMessage>> inboxes_;
  std::optional<Failure> failure_;
  size_t result_rank_, steps_in_flight_ = 0;
  std::deque<LocalRank> ranks_;  // Last, since their threads use the rest.
};

}  // namespace yoke

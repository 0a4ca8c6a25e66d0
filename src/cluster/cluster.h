#pragma once

#include <optional>
#include <vector>

#include "cluster/deployment.h"
#include "cluster/ranks.h"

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
  std::vector<Report> reports(const AskReport& request = {});

  // What every wait would now throw, if a rank has failed. Safe from any thread.
  std::optional<std::string> failure() const { return ranks_.failure(); }

 private:
  void load(const Deployment& deployment);

  size_t result_rank_, steps_in_flight_ = 0;
  Ranks ranks_;
};

}  // namespace yoke

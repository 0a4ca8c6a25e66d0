#pragma once

#include <optional>
#include <vector>

#include "checkpoint/weight_files.h"
#include "cluster/deployment.h"
#include "cluster/membership.h"
#include "cluster/ranks.h"
#include "cluster/status.h"

namespace yoke {

// The ranks of a Deployment, seen from the head. After a fault every wait throws a Disruption, until mend().
class Cluster {
 public:
  // Returns when every rank has loaded its share. It gets over faults as mend() does, but throws where that gives up.
  explicit Cluster(Deployment deployment);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  // mend() may give it a new value.
  const Deployment& deployment() const { return deployment_; }
  // For all of the nodes, as it was before any fault.
  const Deployment& first_deployment() const { return first_deployment_; }
  // What the ranks said when they had loaded.
  const std::vector<Report>& first_reports() const { return first_reports_; }

  // Returns at once. Several Steps may be in flight, and their results come back in order.
  void submit(Step step);
  StepResult next_result();
  size_t steps_in_flight() const { return steps_in_flight_; }

  // With no Step in flight.
  std::vector<Report> reports(const AskReport& request = {});

  // A node that has returned is worth an interruption only if all `is_quiet`, or if nothing works without it.
  bool needs_mending(bool is_quiet) const;
  // Brings up a Group on the nodes that can be had, with a new plan if those are not the same as before. The Steps in
  // flight and all that the ranks have cached are lost. Returns the fault that made it necessary, if one did.
  std::optional<Fault> mend();
  // Why mend() could not, if so.
  const std::optional<std::string>& outage() const { return outage_; }

  // These are safe from any thread.
  ClusterStatus status() const;
  // `listener` is called, on any thread, when needs_mending() may have changed.
  void on_change(std::function<void()> listener);
  // Makes every wait, and mend(), throw an Error from now on.
  void abandon() { ranks_.abandon(); }

 private:
  // Failed attempts at one mending.
  struct Attempts {
    std::vector<size_t> by_node;
    size_t unexplained = 0;
  };

  // In mending.cpp.
  std::optional<Fault> try_until_formed(bool has_tried);
  void reconnect(std::vector<Fault>& faults);
  void count(const Fault& fault, Attempts& attempts);
  void give_up_on(size_t node, const std::string& reason);
  std::string describe_membership() const;
  void plan_again();
  Deployment plan_over(const std::vector<size_t>& nodes, bool keeps_shares) const;

  void form();
  void occupy_seat(size_t rank);
  void load();
  void await_loads(bool shows_progress);
  uint64_t loaded_bytes() const;

  void record(const Fault& fault);
  void publish(ClusterStatus::State state, std::string reason);
  void tell_listener();

  const Deployment first_deployment_;
  const WeightFiles weight_files_;
  Deployment deployment_;
  std::vector<Report> first_reports_;
  std::vector<Joined> joined_;
  size_t steps_in_flight_ = 0, kept_shares_ = 0;
  bool is_starting_ = true;
  std::optional<std::string> outage_;

  mutable std::mutex mutex_;
  ClusterStatus status_;
  std::function<void()> listener_;

  Membership members_;
  const std::string first_planned_for_;  // As describe_membership() gave it.
  std::string planned_for_;
  Ranks ranks_;
};

}  // namespace yoke

#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "cluster/cluster.h"
#include "engine/scheduler.h"

namespace yoke {

// A model loaded on its ranks, working on token ids. One call at a time, except for cancel().
class Engine {
 public:
  // Gets the logits that follow token `index`.
  using OnLogits = std::function<void(size_t index, std::span<const float> logits)>;

  explicit Engine(Deployment deployment);

  const Deployment& deployment() const { return deployment_; }
  std::vector<Report> reports() { return cluster_.reports(); }

  std::vector<Completion> generate(std::span<const Request> requests, const Scheduler::OnToken& on_token = {});
  void score(const std::vector<TokenId>& tokens, const OnLogits& on_logits);
  // Ends generate() after the Steps in flight, until resume(). Safe from any thread and from a signal handler.
  void cancel() { cancelled_ = true; }
  void resume() { cancelled_ = false; }

 private:
  // Enough to keep every stage busy, and one waiting.
  bool has_room_for_a_step() const { return cluster_.steps_in_flight() <= deployment_.plan.stages.size(); }
  void discard_steps_in_flight();

  Deployment deployment_;
  Scheduler scheduler_;
  Cluster cluster_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace yoke

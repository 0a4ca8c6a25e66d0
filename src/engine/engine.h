#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "cluster/cluster.h"
#include "engine/scheduler.h"

namespace yoke {

// For one conversation at a time. A turn keeps the snapshot that it started from, and adds two or three.
inline constexpr Workload kConversationWorkload{.snapshots = 4};

// A model loaded on its ranks, working on token ids. One call at a time, except where stated; service.h is for many
// callers.
class Engine {
 public:
  // Gets each token of request `index` but its stop token, and returns whether to go on with that request.
  using OnToken = std::function<bool(size_t index, TokenId token)>;
  // Gets the logits that follow token `index`.
  using OnLogits = std::function<void(size_t index, std::span<const float> logits)>;

  explicit Engine(Deployment deployment);

  const Deployment& deployment() const { return deployment_; }
  std::vector<Report> reports(const AskReport& request = {}) { return cluster_.reports(request); }
  // Why the ranks can do no more, if one has failed. Safe from any thread.
  std::optional<std::string> failure() const { return cluster_.failure(); }

  // Reads every prompt that fits before it decodes. Throws if any request fails.
  std::vector<Completion> generate(std::span<const Request> requests, const OnToken& on_token = {});
  void score(const std::vector<TokenId>& tokens, const OnLogits& on_logits);
  // Ends generate() after the Steps in flight, until resume(). Safe from any thread and from a signal handler.
  void cancel() { cancelled_ = true; }
  void resume() { cancelled_ = false; }

  // For a caller that runs the loop itself.
  Scheduler& scheduler() { return scheduler_; }
  // Sends the ranks all that the scheduler has for them, and returns whether any Step is in flight.
  bool submit_steps();
  void await_result() { scheduler_.accept(cluster_.next_result()); }

 private:
  void abandon_requests();

  Deployment deployment_;
  Scheduler scheduler_;
  Cluster cluster_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace yoke

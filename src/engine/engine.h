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
//
// A fault is a pause: the ranks are mended and the requests replayed.
class Engine {
 public:
  // Gets each token of request `index` but its stop token, and returns whether to go on with that request.
  using OnToken = std::function<bool(size_t index, TokenId token)>;
  // Gets the logits that follow token `index`.
  using OnLogits = std::function<void(size_t index, std::span<const float> logits)>;

  explicit Engine(Deployment planned);

  // The reference lasts, but any call that runs the ranks may give it a new value.
  const Deployment& deployment() const { return cluster_.deployment(); }
  std::vector<Report> reports(const AskReport& request = {});
  // Has the prefix cache outlive the process.
  void keep_on_disk(std::filesystem::path folder, uint64_t most_bytes);

  // Has generate() and score() show a long prompt's progress in the log.
  void show_progress() { shows_progress_ = true; }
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
  void await_result();
  // Recovers from any fault so far and, if all `is_quiet`, takes back the nodes that have returned.
  void tend(bool is_quiet);
  Cluster& cluster() { return cluster_; }

 private:
  void prepare();
  // Nothing after a fault, from which it has then recovered.
  std::optional<StepResult> next_result();
  void recover();
  void restart_scheduler();
  void open_cache_folder();

  Cluster cluster_;
  Scheduler scheduler_;
  std::optional<AskReport> open_account_;
  std::filesystem::path cache_folder_;
  uint64_t cache_folder_bytes_ = 0;
  bool shows_progress_ = false;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace yoke

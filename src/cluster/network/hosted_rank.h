#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "cluster/local_rank.h"
#include "cluster/shipping/shipping.h"

namespace yoke {

struct RankOutcome {
  int status = 0;       // As a shell would give it.
  std::string problem;  // Empty when the status is 0.
};

// Runs `program rank` for a head, and passes messages between them. It lasts longer than any one process, which the
// head may have started afresh, and than any one connection, which the head may replace.
class HostedRank {
 public:
  HostedRank(Channel& head, std::filesystem::path program, WeightStore store, Seconds deadline);

  // Closes the head's channel in favour of this one. False if the head has already left. Safe from any thread.
  bool pass_to(Channel& head);
  // Call this once for the first channel and for each that pass_to() took. It returns nothing when the next takes over.
  // When the head finishes, dies or stays silent, it returns once the process has gone.
  std::optional<RankOutcome> serve(Channel& head);
  bool has_head_left() const { return has_head_left_; }

 private:
  void start();
  void restart(const Halt& halt);
  void tell_head(const RankMessage& message);
  Channel::Status pass_messages(Channel& head);
  // Longer than the head needs to notice the silence too, and to come back by another way.
  Seconds patience() const { return std::max<Seconds>(2 * deadline_, kSilenceLimit); }

  std::filesystem::path program_;
  WeightStore store_;
  Seconds deadline_;

  std::mutex mutex_;
  Channel* head_;
  Outbox* to_head_ = nullptr;
  std::optional<Failure> failure_;  // Of the present process.
  std::atomic<bool> has_head_left_ = false;

  std::mutex serving_;
  std::optional<LocalRank> rank_;  // Last, since its thread uses the rest.
};

}  // namespace yoke

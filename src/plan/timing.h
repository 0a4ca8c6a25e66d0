// How long a team takes over one Step.
#pragma once

#include <span>
#include <vector>

#include "plan/estimate.h"

namespace yoke {

// `sequences` that each hold `position` tokens and get `new_tokens` more. Averages need not be whole numbers.
struct StepShape {
  double sequences = 1, position = 0, new_tokens = 1;
  double outputs = 1;
  bool is_overlapped = false;  // Its exchanges travel while the team computes.

  double tokens() const { return sequences * new_tokens; }
};

// The Step that reads `tokens` of the job's prompts, counted through all of them.
StepShape prefill_step(const PlannedJob& job, Range tokens);
// The Step halfway through the replies, for one of the groups that the sequences form in a pipeline.
StepShape decode_step(const PlannedJob& job, size_t groups);

// The mean, over the experts that get any, if each of `tokens` picks each expert with this chance.
double tokens_of_a_picked_expert(double chance, double tokens);

// One stage of a placement: its team's share of the model, on their nodes.
class StageTimer {
 public:
  StageTimer(ModelWork& model, const Hardware& hardware, const Placement& placement, size_t stage);

  const ModelWork::Team& team() const { return team_; }
  // Of one part of the model; and of a stage that has `counts` of the parts. Nodes that share a bus with another
  // stage's are slower while `others_work`.
  TimeSpent part_time(size_t part, const StepShape& step, bool others_work) const;
  TimeSpent time(const std::vector<size_t>& counts, const StepShape& step, bool others_work) const;

 private:
  struct Member {
    const NodeSpeed *in_team, *among_stages;
    double availability;
  };

  TimeSpent exchange_time(const ExchangeWork& exchange, const StepShape& step) const;

  const ModelWork::Team& team_;
  std::vector<Member> members_;
  // An exchange is as slow as its slowest link and member.
  double collective_s_ = 0, seconds_per_byte_ = 0, seconds_per_summed_byte_ = 0;
  double availability_ = 1;  // The least of the members'.
  double burst_s_ = 0;       // The most time that an idle link saves up.
};

}  // namespace yoke

#pragma once

#include <deque>
#include <vector>

#include "comm/group.h"
#include "program/step.h"

namespace yoke {

// Gives kPreviousSample its meaning on one rank. The last stage knows its own samples; in a pipeline it also sends
// them to the first stage, which needs them as input.
class SampleFeedback {
 public:
  SampleFeedback(Group& group, Range first_team, Range last_team, size_t sequences);

  // Puts real ids in the tokens on the first stage and the last, and in the histories on the last.
  void resolve(Step& step);
  // After the Step has run. It also brings every rank's exported blocks to the one that answers the head.
  void record(const Step& step, StepResult& result);

 private:
  void pass_samples(const Step& step, const StepResult& result);
  void gather_blocks(std::vector<std::string>& blocks);
  TokenId previous_sample(SequenceId sequence);
  void receive_oldest();

  Group& group_;
  Range first_team_, last_team_;
  std::vector<TokenId> previous_;                 // For each sequence.
  std::deque<std::vector<SequenceId>> expected_;  // Whose samples each message on its way holds.
  std::vector<size_t> expected_count_;            // For each sequence.
};

}  // namespace yoke

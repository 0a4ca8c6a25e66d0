#pragma once

#include <vector>

#include "program/backend.h"

namespace yoke {

// Runs the drafter's part of a Program after each Step of the model's: over the tokens that are now certain, so that
// its cache keeps up, and then once for each further token that the head wants proposed. Every member of the team does
// the same. Drafts are drawn with the noise that the model's samples will have, so they agree more often.
//
// At position p a draft model has token p. A prediction head has token p + 1 and the model's hidden state of token p.
class Drafter {
 public:
  // `program` has a drafter.
  Drafter(const Program& program, const StepLimits& limits, Backend& backend);

  // Adds the drafts to `result`, which `step` has just given.
  void follow(const Step& step, StepResult& result);

 private:
  // A sequence that wants drafts.
  struct Chain {
    const SequenceStep* sequence;
    uint32_t position;            // Of the model's sample.
    std::vector<TokenId> tokens;  // That sample, and the drafts so far.
    std::vector<float> hidden;    // A prediction head's, of the latest.

    bool is_whole() const { return tokens.size() > sequence->wanted_drafts; }
  };

  bool can_add_samples(const Step& step) const;
  void catch_up(const Step& step, const StepResult& result);
  bool extend_chains();
  void run();

  Backend& backend_;
  size_t most_tokens_;
  size_t hidden_width_ = 0;  // 0 for a draft model.
  bool is_recurrent_ = false;
  std::vector<Chain> chains_;
  Step step_{.part = ProgramPart::drafter};
  StepResult result_;
};

}  // namespace yoke

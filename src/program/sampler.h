#pragma once

#include <span>
#include <vector>

#include "comm/group.h"
#include "program/share.h"
#include "program/step.h"

namespace yoke {

// The Sample operation on logits in host memory, split by vocabulary over a team.
//
// A draw is the token with the largest logit / temperature plus Gumbel noise, and the noise is a function of the
// seed, the position and the token. So neither the split nor a replay changes a draw, and ranks need exchange only
// their best candidates, unless a filter depends on the whole row. Nor does checking guesses: each row is drawn as if
// it were the last.
class Sampler {
 public:
  // Member i of the team holds the tokens offsets[i] to offsets[i + 1].
  Sampler(Group& group, const Share& share, std::vector<size_t> offsets, const StepLimits& limits);

  struct Candidate {
    float score;
    TokenId token;
  };

  // One of a sequence's output rows.
  struct Row {
    const SequenceStep& sequence;
    size_t index;

    const Conditions& conditions() const;
  };

  // Calls visit(row, its index among the Step's).
  static void for_each_row(const Step& step, const auto& visit) {
    size_t index = 0;
    for (const SequenceStep& sequence : step.sequences) {
      for (size_t i = 0; i < sequence.output_rows(); ++i) visit(Row{sequence, i}, index++);
    }
  }

  // A device may narrow a row itself, to the `count` best tokens by logit + temperature * the noise under `key`.
  struct Narrowing {
    uint64_t key = 0;
    float temperature = 0;
    size_t count = 0;  // 0 where the whole row is needed.
  };
  static Narrowing narrowing_for(Row row);

  // `logits` is [output rows][this rank's tokens], and is overwritten. Any `shortlists` are one for each row. One that
  // is not empty takes the place of its row, and holds the logits of at least the tokens that narrowing_for() asks for.
  void run(const Step& step, std::span<float> logits, StepResult& result,
           std::span<const std::span<const Candidate>> shortlists = {});

 private:
  void keep_whole_rows(const Step& step, std::span<const float> logits);
  void apply_mask(Row row, std::span<float> own) const;
  void apply_bias_and_penalties(Row row, std::span<float> own);
  void propose(Row row, std::span<const float> own, std::span<Candidate> proposals);
  void gather_row(std::span<const float> own, std::span<float> row);
  void exchange_proposals(const Step& step, std::span<float> logits,
                          std::span<const std::span<const Candidate>> shortlists);
  TokenId choose(Row row, std::span<const float> own, size_t first_proposal);

  Group& group_;
  Range team_, own_tokens_;
  size_t member_, vocabulary_;
  std::vector<size_t> row_offsets_, proposal_offsets_;  // In bytes, for each member.
  std::vector<Candidate> proposals_;                    // [member][the proposals of each sample]
  std::vector<Candidate> candidates_;
  std::vector<float> row_;
  std::vector<float> kept_rows_;       // [samples that want log-probabilities][vocabulary], as the model gave them.
  std::vector<uint32_t> occurrences_;  // For each of this rank's tokens; zero between uses.
};

}  // namespace yoke

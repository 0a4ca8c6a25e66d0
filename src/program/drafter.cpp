#include "program/drafter.h"

#include <algorithm>

namespace yoke {

Drafter::Drafter(const Program& program, const StepLimits& limits, Backend& backend)
    : backend_(backend), most_tokens_(limits.tokens) {
  for (const Operation& operation : program.operations_of(ProgramPart::drafter)) {
    if (const auto* rows = std::get_if<op::ImportRows>(&operation)) hidden_width_ = program[rows->out].width;
    is_recurrent_ |=
        std::holds_alternative<op::Convolution>(operation) || std::holds_alternative<op::DeltaRule>(operation);
  }
}

void Drafter::follow(const Step& step, StepResult& result) {
  if (step.sequences.empty()) return;
  catch_up(step, result);
  run();
  while (extend_chains()) run();
  for (const Chain& chain : chains_) {
    result.drafts.insert(result.drafts.end(), chain.tokens.begin() + 1, chain.tokens.end());
  }
}

// Whether a draft model can read each new sample in the same pass as the tokens before it.
bool Drafter::can_add_samples(const Step& step) const {
  size_t tokens = 0;
  for (const SequenceStep& sequence : step.sequences) {
    if (sequence.wanted_drafts != 0 && sequence.tokens.size() > kMostGuesses + 1) return false;
    tokens += sequence.tokens.size() + 1;
  }
  return tokens <= most_tokens_;
}

void Drafter::catch_up(const Step& step, const StepResult& result) {
  chains_.clear(), step_.sequences.clear(), step_.rows.clear();
  const bool adds_samples = can_add_samples(step);
  const TokenId* samples = result.samples.data();
  const float* hidden = result.rows.data();
  for (const SequenceStep& sequence : step.sequences) {
    const std::span tokens(sequence.tokens);
    const size_t count = sequence.sample_count();
    const size_t right = count == 0 ? 0 : count_right(tokens.last(sequence.guesses), {samples, count});
    const size_t settled = sequence.certain_tokens() + right;
    const TokenId next = std::max(count == 0 ? sequence.next_token : samples[right], 0);
    const bool wants_drafts = sequence.wanted_drafts != 0;
    if (wants_drafts) chains_.push_back({&sequence, static_cast<uint32_t>(sequence.position + settled), {next}});

    SequenceStep& entry = step_.sequences.emplace_back(SequenceStep{sequence.sequence, sequence.position});
    entry.tokens.assign(tokens.data() + (hidden_width_ != 0 ? 1 : 0), tokens.data() + settled);
    if (hidden_width_ != 0) {
      entry.tokens.push_back(next), entry.lead = 1;
      step_.rows.insert(step_.rows.end(), hidden, hidden + settled * hidden_width_);
    } else if (wants_drafts && adds_samples) {
      entry.tokens.push_back(next), entry.guesses = 1;  // Its state must end where the model's does.
    }
    if (wants_drafts && entry.tokens.size() + entry.lead > settled) {
      entry.output = Output::sample, entry.sampling = sequence.sampling;
    }
    samples += count, hidden += tokens.size() * hidden_width_;
  }
}

// Makes the Step that gives each unfinished chain one more draft. False if there is none.
bool Drafter::extend_chains() {
  step_.sequences.clear(), step_.rows.clear();
  for (const Chain& chain : chains_) {
    if (chain.is_whole()) continue;
    // Recurrent state stays before the sample, so each round reads the whole chain again.
    const auto length = static_cast<uint32_t>(chain.tokens.size()), count = is_recurrent_ ? length : 1;
    const uint32_t lead = hidden_width_ != 0 ? 1 : 0;
    step_.sequences.push_back({.sequence = chain.sequence->sequence,
                               .position = chain.position + length - count - lead,
                               .tokens = {chain.tokens.end() - count, chain.tokens.end()},
                               .output = Output::sample,
                               .sampling = chain.sequence->sampling,
                               .guesses = is_recurrent_ ? count : 0,
                               .lead = lead});
    step_.rows.insert(step_.rows.end(), chain.hidden.begin(), chain.hidden.end());
  }
  return !step_.sequences.empty();
}

// Either every unfinished chain gets a sample, or none does.
void Drafter::run() {
  backend_.run(step_, result_);
  size_t row = 0;
  for (Chain& chain : chains_) {
    if (chain.is_whole() || result_.samples.empty()) continue;
    const float* hidden = result_.rows.data() + row * hidden_width_;
    chain.hidden.assign(hidden, hidden + hidden_width_);
    chain.tokens.push_back(std::max(result_.samples[row++], 0));  // Any token will do for a damaged drafter.
  }
}

}  // namespace yoke

#include "program/halves.h"

namespace yoke {

size_t fewest_tokens_to_halve(const Program& program) {
  const Share& share = program.share;
  const bool is_only_stage = share.is_first_stage() && share.is_last_stage();
  if (share.team.size() == 1 || share.peers != Peers::present || !share.team_rounds_alike || !is_only_stage) {
    return SIZE_MAX;
  }
  size_t fewest = fewest_tokens_to_halve();
  for (const Operation& operation : program.operations_of(ProgramPart::model)) {
    if (const auto* route = std::get_if<op::Route>(&operation)) {
      fewest = std::max(fewest, fewest_tokens_to_halve(program[route->logits].width, route->chosen));
    }
  }
  return fewest;
}

std::array<Step, 2> halve(const Step& step) {
  size_t tokens = 0;
  for (const SequenceStep& sequence : step.sequences) tokens += sequence.tokens.size();
  std::array<Step, 2> halves;
  size_t room = tokens / 2;  // In the first.
  for (const SequenceStep& sequence : step.sequences) {
    size_t early = std::min(room, sequence.tokens.size());
    room -= early;
    if (early != 0 && (sequence.guesses != 0 || sequence.output == Output::checks)) early = sequence.tokens.size();
    if (early != 0) {
      SequenceStep& part = halves[0].sequences.emplace_back(sequence);
      if (early == sequence.tokens.size()) continue;
      part.tokens.resize(early);
      if (part.output == Output::sample) part.output = Output::none;
    }
    SequenceStep& rest = halves[1].sequences.emplace_back(sequence);
    rest.tokens.erase(rest.tokens.begin(), rest.tokens.begin() + static_cast<ptrdiff_t>(early));
    rest.position += static_cast<uint32_t>(early);
  }
  return halves;
}

}  // namespace yoke

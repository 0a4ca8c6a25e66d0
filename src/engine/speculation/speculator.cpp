#include "engine/speculation/speculator.h"

#include <algorithm>
#include <numeric>

namespace yoke {
namespace {

// Below this a guess does not make up for what the costs leave out, such as waiting for the head.
constexpr double kLeastChance = 0.15;
// A drafter that does not pay is asked for one draft after so many tokens, to see whether it has begun to.
constexpr size_t kTokensBetweenProbes = 48;

double expected_hits(std::span<const Guess> guesses) {
  return std::transform_reduce(guesses.begin(), guesses.end(), 0.0, std::plus(),
                               [](Guess guess) { return guess.chance; });
}

// How many tokens past its turn the sequence may write, for guesses and drafts together. Takes any page for them.
size_t reach_of(const Turn& turn, Speculator::Room& room) {
  const Sequence& sequence = *turn.sequence;
  const size_t end = sequence.run.position + turn.tokens;
  // A window's pages hold it and one chunk.
  const size_t reach = std::min({2 * room.limits.guesses, room.limits.context - end, room.limits.tokens - turn.tokens});
  const SequenceId slot = sequence.run.slot;
  if (room.cache.pages_to_reach(slot, end + reach) == room.cache.pages_to_reach(slot, end)) return reach;
  if (room.pages == 0) return round_up(end, kPageTokens) - end;
  --room.pages;
  return reach;
}

// After the sample of its turn.
size_t samples_left(const Sequence& sequence) {
  return sequence.request.max_tokens - sequence.samples() - sequence.run.awaited - 1;
}

}  // namespace

std::vector<Guess> Speculator::best_guesses(Sequence& sequence, size_t most) const {
  std::vector<Guess> best;
  const auto consider = [&](Guesser& guesser) {
    std::vector<Guess> guesses = guesser.guess(sequence.tokens, most);
    if (expected_hits(guesses) >= expected_hits(best) && !guesses.empty()) best = std::move(guesses);
  };
  if (sources_.lookup) consider(sequence.lookup);
  if (sources_.drafter) consider(sequence.drafts);
  return best;
}

bool Speculator::pays(double chance, double added_cost, Outlook outlook) const {
  return sources_.is_fixed || chance > std::max(kLeastChance, added_cost * outlook.tokens / outlook.cost);
}

bool Speculator::is_promising(Sequence& sequence, size_t sequences) const {
  const std::vector<Guess> guesses = best_guesses(sequence, 1);
  return !guesses.empty() &&
         pays(guesses[0].chance, costs_.row(), {static_cast<double>(sequences), costs_.of_rows(sequences)});
}

// As if all the sequences were alike. They share the drafter's rounds.
size_t Speculator::drafts_to_want(const Sequence& sequence, size_t sequences, size_t most) const {
  const auto count = static_cast<double>(sequences);
  const double added_cost = costs_.row() + costs_.draft() / count, rate = sequence.drafts.rate();
  Outlook outlook{count, costs_.of_rows(sequences)};
  size_t wanted = 0;
  double chance = rate;
  for (; wanted < most && pays(chance, added_cost, outlook); ++wanted) {
    outlook.tokens += count * chance, outlook.cost += count * added_cost;
    chance *= rate;
  }
  const bool probes = sequence.tokens.size() >= sequence.drafts.last_received_at() + kTokensBetweenProbes;
  return wanted == 0 && probes ? std::min<size_t>(most, 1) : wanted;
}

void Speculator::add_guesses(std::span<Turn> turns, Room room) {
  if (turns.empty() || (!sources_.lookup && !sources_.drafter)) return;
  struct Contender {
    Turn* turn;
    size_t reach;
    double hits = 0;
  };
  std::vector<Contender> streams;
  std::vector<std::pair<Guess, size_t>> offers;  // With the index of the stream.
  size_t rows = 0;
  for (Turn& turn : turns) {
    Sequence& sequence = *turn.sequence;
    rows += turn.tokens;
    if (sequence.output != Output::sample || sequence.run.position + turn.tokens < sequence.tokens.size()) continue;
    streams.push_back({&turn, reach_of(turn, room)});
    if (!sequence.is_decoding() || sequence.run.awaited != 0) continue;
    const size_t most = std::min({room.limits.guesses, streams.back().reach, samples_left(sequence)});
    for (const Guess guess : best_guesses(sequence, most)) {
      const bool is_usable = static_cast<size_t>(guess.token) < room.vocabulary &&
                             std::ranges::count(sequence.request.stop_tokens, guess.token) == 0;
      if (!is_usable) break;
      offers.emplace_back(guess, streams.size() - 1);
    }
  }

  // A stream's guesses stay in order, since their chances fall.
  std::ranges::stable_sort(offers, std::greater(), [](const auto& offer) { return offer.first.chance; });
  const size_t guess_rows = room.limits.output_rows - streams.size();
  offers.resize(std::min({offers.size(), room.limits.tokens - rows, guess_rows}));
  Outlook outlook{static_cast<double>(rows), costs_.of_rows(rows)};
  for (const auto& [guess, index] : offers) {
    if (!pays(guess.chance, costs_.row(), outlook)) break;
    streams[index].turn->guesses.push_back(guess.token), streams[index].hits += guess.chance;
    outlook.tokens += guess.chance, outlook.cost += costs_.row();
  }

  if (!sources_.drafter) return;
  size_t draft_rows = std::min(guess_rows, room.limits.tokens);
  for (const auto& [turn, reach, hits] : streams) {
    const Sequence& sequence = *turn->sequence;
    const size_t most =
        std::min({room.limits.guesses, reach - turn->guesses.size(), samples_left(sequence), draft_rows});
    const size_t wanted = drafts_to_want(sequence, streams.size(), most);
    // No chain of drafts can be expected to do better than this; look-up is, while a passage is being copied.
    const bool is_copying = !sources_.is_fixed && hits > 1 + static_cast<double>(wanted);
    draft_rows -= turn->wanted_drafts = is_copying ? 0 : wanted;
  }
}

}  // namespace yoke

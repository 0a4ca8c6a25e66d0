#include "program/step.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/range.h"

namespace yoke {
namespace {

// Requests are held to narrower ranges. These are what the sampler's arithmetic needs.
void check_sampling(const Sampling& sampling) {
  const auto is_fraction = [](float value) { return value >= 0 && value <= 1; };
  if (sampling.temperature < 0 || !std::isfinite(sampling.temperature) || !is_fraction(sampling.top_p) ||
      !is_fraction(sampling.min_p)) {
    fail("a step samples at temperature {}, top-p {} and min-p {}; expected at least 0, and the last two at most 1",
         sampling.temperature, sampling.top_p, sampling.min_p);
  }
}

// Recurrent layers take guesses only in their kernels for a few tokens.
void check_guesses(const SequenceStep& sequence, ProgramPart part) {
  const size_t tokens = sequence.tokens.size();
  const bool needs_certain_token = part == ProgramPart::model || sequence.output == Output::checks;
  if (sequence.guesses != 0 &&
      (sequence.guesses + (needs_certain_token ? 1U : 0U) > tokens || tokens > kMostGuesses + 2)) {
    fail("a step has {} guesses among the {} tokens of a sequence", sequence.guesses, tokens);
  }
  const size_t samples = sequence.sample_count();
  if (!sequence.conditions.empty() && sequence.conditions.size() != samples) {
    fail("a step has conditions for {} samples of a sequence; expected {}", sequence.conditions.size(), samples);
  }
  if (sequence.wanted_drafts != 0 && samples == 0) fail("a step wants drafts after no sample");
}

}  // namespace

const std::string& ImportBlock::part_of(size_t rank, size_t bytes) const {
  if (rank < parts.size() && parts[rank].size() == bytes) return parts[rank];
  fail("a saved block of the cache has {} bytes; expected {}", rank < parts.size() ? parts[rank].size() : 0, bytes);
}

size_t count_right(std::span<const TokenId> guesses, std::span<const TokenId> samples) {
  return std::ranges::mismatch(guesses, samples.first(samples.size() - 1)).in1 - guesses.begin();
}

void StepLimits::check(const Step& step) const {
  const auto require = [](std::string_view what, size_t found, size_t most) {
    if (found > most) fail("a step has {} {}, past the limit of {}", what, found, most);
  };
  const auto require_block = [&](Store store, size_t index) {
    require("store", static_cast<size_t>(store), kStores - 1);
    require(store == Store::states ? "a slot count of" : "a page count of", index + 1, blocks(store));
  };
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      require("sequence", assign->sequence, sequences - 1);
      require("page pool", static_cast<size_t>(assign->pool), kPagePools - 1);
      require("a page table of", assign->first + assign->pages.size(), divide_up(context, kPageTokens));
      for (const size_t page : assign->pages) require_block(store_of(assign->pool), page);
    } else if (const auto* freed = std::get_if<FreeSequence>(&command)) {
      require("sequence", freed->sequence, slots() - 1);
    } else if (const auto* copy = std::get_if<CopyBlock>(&command)) {
      require_block(copy->store, std::max(copy->from, copy->to));
      if (copy->from == copy->to) fail("a step copies block {} to itself", copy->to);
    } else if (const auto* exported = std::get_if<ExportBlock>(&command)) {
      require_block(exported->store, exported->index);
    } else {
      require_block(std::get<ImportBlock>(command).store, std::get<ImportBlock>(command).index);
    }
  }
  require("kept guesses for a batch of", step.kept_guesses.size(), sequences);
  for (const KeptGuesses& kept : step.kept_guesses) {
    require("sequence", kept.sequence, sequences - 1);
    require("a guess count of", kept.count, guesses);
  }
  size_t token_count = 0, output_count = 0, draft_count = 0;
  for (const SequenceStep& each : step.sequences) {
    if (each.tokens.empty()) fail("a step has no tokens for sequence {}", each.sequence);
    require("sequence", each.sequence, sequences - 1);
    require("a context of", each.position + each.tokens.size() + each.wanted_drafts, context);
    require("a guess count of", std::max(each.guesses, each.wanted_drafts), guesses);
    check_guesses(each, step.part);
    draft_count += each.wanted_drafts;
    check_sampling(each.sampling);
    token_count += each.tokens.size();
    output_count += each.output_rows();
  }
  require("a batch of", step.sequences.size(), sequences);
  require("a token count of", std::max(token_count, draft_count), tokens);
  require("an output count of", output_count, output_rows);
}

}  // namespace yoke

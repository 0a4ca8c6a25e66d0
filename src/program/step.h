// What the head tells the ranks to do. Prefill, decode, checking guesses and batches of those are all Steps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/token.h"

namespace yoke {

// A slot below StepLimits::sequences, reused once freed.
using SequenceId = uint32_t;

// Stands for the token last sampled for the sequence, so that decoding need not wait for the head to learn it.
inline constexpr TokenId kPreviousSample = -1;
// The sample of a row whose logits hold NaN or +inf, or allow no token.
inline constexpr TokenId kNoToken = -2;

inline constexpr size_t kPageTokens = 64;
// For one sequence in one Step.
inline constexpr size_t kMostGuesses = 15;

// Full-attention layers keep every page of a sequence. Sliding-window layers have their own pages, which the head
// takes back as they leave the window.
enum class PagePool : uint8_t { full, window };
inline constexpr size_t kPagePools = 2;

// Entries `first` onwards of the sequence's page table. Entry i holds positions i * kPageTokens and up. A page may be
// in several tables, and then Steps write only past the positions that the others use.
struct AssignPages {
  SequenceId sequence = 0;
  PagePool pool = PagePool::full;
  uint32_t first = 0;
  std::vector<uint32_t> pages;
  // Whether the pages keep what earlier commands and Steps put there. From the sequence's next position on that may be
  // anything, even NaN.
  bool filled = false;

  void fields(auto& visit) { visit(sequence, pool, first, pages, filled); }
};

// Forgets the sequence's tables, or whatever else the slot holds. Its pages keep their contents.
struct FreeSequence {
  SequenceId sequence = 0;  // Or the slot of a snapshot.

  void fields(auto& visit) { visit(sequence); }
};

// A block is all that a rank's layers keep in one page of a pool, or in one slot of state. The slots are the
// sequences' own and then StepLimits::snapshots more. State is whatever is not in pages: that of the recurrent layers
// or, in a back end that ignores pages, the keys and values too. On some ranks a block is empty.
enum class Store : uint8_t { full_pages, window_pages, states };
inline constexpr size_t kStores = 3;

constexpr Store store_of(PagePool pool) { return static_cast<Store>(pool); }

struct CopyBlock {
  Store store = Store::full_pages;
  uint32_t from = 0, to = 0;  // Different.

  void fields(auto& visit) { visit(store, from, to); }
};

// Appends the block's bytes, in any layout that the back end likes, to StepResult::blocks.
struct ExportBlock {
  Store store = Store::full_pages;
  uint32_t index = 0;

  void fields(auto& visit) { visit(store, index); }
};

// Fills a block with what the same rank of a like deployment exported.
struct ImportBlock {
  Store store = Store::full_pages;
  uint32_t index = 0;
  std::vector<std::string> parts;  // One for each rank of the Group.

  // Throws unless that rank has a part of so many bytes.
  const std::string& part_of(size_t rank, size_t bytes) const;
  void fields(auto& visit) { visit(store, index, parts); }
};

using CacheCommand = std::variant<AssignPages, FreeSequence, CopyBlock, ExportBlock, ImportBlock>;

// Applied in this order: the mask of allowed tokens, bias, penalties, temperature, top-k, top-p, min-p.
struct Sampling {
  std::vector<std::pair<TokenId, float>> logit_bias;
  float repetition_penalty = 1;  // Divides positive logits and multiplies negative ones, for every token seen.
  float presence_penalty = 0;    // Subtracted once for a token that was generated.
  float frequency_penalty = 0;   // Subtracted for each time that it was.
  float temperature = 0;         // 0 is greedy.
  uint32_t top_k = 0;            // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;

  void fields(auto& visit) {
    visit(logit_bias, repetition_penalty, presence_penalty, frequency_penalty, temperature, top_k, top_p, min_p, seed);
  }

  bool has_penalties() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

enum class Output : uint8_t {
  none,
  sample,  // A token, from the last row.
  logits,  // The whole of every row.
  checks,  // A token from the row before the guesses, and from each of theirs.
};

// What one sample depends on, besides its logits and the Sampling.
struct Conditions {
  // What the penalties see: tokens of the prompt, and from index `generated_from` those generated.
  std::vector<TokenId> history;
  uint32_t generated_from = 0;
  // Token t may be sampled if bit t % 32 of word t / 32 is set. Empty allows all.
  std::vector<uint32_t> allowed;

  void fields(auto& visit) { visit(history, generated_from, allowed); }
};

inline bool allows(std::span<const uint32_t> mask, size_t token) {
  return mask.empty() || (token / 32 < mask.size() && (mask[token / 32] >> token % 32 & 1) != 0);
}

struct SequenceStep {
  SequenceId sequence = 0;
  // Of the first new token. Whatever the cache held from there on is replaced, and 0 begins afresh. Recurrent state
  // cannot go back: with it, this is 0 or where the state in the slot ends.
  uint32_t position = 0;
  std::vector<TokenId> tokens;
  Output output = Output::none;
  Sampling sampling;
  std::vector<Conditions> conditions;  // One for each sample, or none.
  bool wants_logprobs = false;
  uint32_t top_logprobs = 0;
  // So many of the last tokens are guesses. They enter the pages like any others, but recurrent state ends before them.
  uint32_t guesses = 0;
  // For a drafter: how many tokens to propose after the sample or, where there is no sample, the token that follows.
  uint32_t wanted_drafts = 0;
  TokenId next_token = 0;
  // A prediction head's tokens stand one place ahead of their positions, and so must the noise of its draws.
  uint32_t lead = 0;

  void fields(auto& visit) {
    visit(sequence, position, tokens, output, sampling, conditions, wants_logprobs, top_logprobs, guesses,
          wanted_drafts, next_token);
  }

  size_t certain_tokens() const { return tokens.size() - guesses; }
  size_t sample_count() const { return output == Output::sample ? 1 : output == Output::checks ? 1 + guesses : 0; }
  size_t output_rows() const { return output == Output::logits ? tokens.size() : sample_count(); }
};

// How many of the `guesses` that were checked are right. The sample of that index follows them, and later ones are
// void.
size_t count_right(std::span<const TokenId> guesses, std::span<const TokenId> samples);

// Moves the sequence's recurrent state on over the first `count` guesses of its latest Step.
struct KeptGuesses {
  SequenceId sequence = 0;
  uint32_t count = 0;

  void fields(auto& visit) { visit(sequence, count); }
};

// Which operations of a Program a Step runs. Both parts keep their caches in the same blocks.
enum class ProgramPart : uint8_t { model, drafter };
inline constexpr size_t kProgramParts = 2;

struct Step {
  std::vector<CacheCommand> cache_commands;  // Carried out in order, before the sequences run.
  std::vector<SequenceStep> sequences;       // Perhaps none, and each at most once; their rows follow one another.
  std::vector<KeptGuesses> kept_guesses;     // Carried out before all else.
  // These are set only in the Steps that a rank gives its own drafter.
  ProgramPart part = ProgramPart::model;
  std::vector<float> rows;  // For op::ImportRows.

  void fields(auto& visit) { visit(cache_commands, sequences, kept_guesses); }
};

// Natural logarithms of the model's own probabilities: before the mask and all of Sampling.
struct Logprobs {
  float sampled = 0;
  std::vector<std::pair<TokenId, float>> top;  // The likeliest first.

  void fields(auto& visit) { visit(sampled, top); }
};

struct StepResult {
  std::vector<TokenId> samples;    // The sample_count() of each sequence.
  std::vector<float> logits;       // [rows][vocabulary] of the sequences with Output::logits.
  std::vector<Logprobs> logprobs;  // One for each sample whose sequence wants them.
  // From a back end, one for each ExportBlock. At the head, [ranks][ExportBlocks].
  std::vector<std::string> blocks;
  std::vector<TokenId> drafts;  // The wanted_drafts of each sequence.
  // What the rank that answers the head took for the model's part and for the drafter's.
  float model_s = 0, drafter_s = 0;
  std::vector<float> rows;  // From op::ExportRows. They stay on their rank.

  void fields(auto& visit) { visit(samples, logits, logprobs, blocks, drafts, model_s, drafter_s); }

  void clear() { samples.clear(), logits.clear(), logprobs.clear(), blocks.clear(), drafts.clear(), rows.clear(); }
};

// What a back end reserves room for, once.
struct StepLimits {
  size_t tokens = 0, output_rows = 0;  // In one Step.
  size_t sequences = 0;
  size_t context = 0;  // Tokens in one sequence.
  std::array<size_t, kPagePools> pages{};
  size_t snapshots = 0;  // Slots of state beyond those of the sequences.
  size_t guesses = 0;    // Of one sequence in one Step, and likewise its drafts.

  void fields(auto& visit) { visit(tokens, output_rows, sequences, context, pages, snapshots, guesses); }

  size_t slots() const { return sequences + snapshots; }
  size_t blocks(Store store) const { return store == Store::states ? slots() : pages[static_cast<size_t>(store)]; }

  // Throws unless the Step stays within the limits, so that back ends need not check.
  void check(const Step& step) const;
};

}  // namespace yoke

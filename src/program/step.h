// What the head tells the ranks to do. Prefill, decode and batches of both are all Steps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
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
};

struct SequenceStep {
  SequenceId sequence = 0;
  // Of the first new token. Whatever the cache held from there on is replaced, and 0 begins afresh. Recurrent state
  // cannot go back: with it, this is 0 or where the state in the slot ends.
  uint32_t position = 0;
  std::vector<TokenId> tokens;
  Output output = Output::none;
  Sampling sampling;
  // What the penalties see: tokens of the prompt, and from index `generated_from` those generated.
  std::vector<TokenId> history;
  uint32_t generated_from = 0;
  // Token t may be sampled if bit t % 32 of word t / 32 is set. Empty allows all.
  std::vector<uint32_t> allowed;
  bool wants_logprobs = false;
  uint32_t top_logprobs = 0;

  void fields(auto& visit) {
    visit(sequence, position, tokens, output, sampling, history, generated_from, allowed, wants_logprobs, top_logprobs);
  }

  size_t output_rows() const { return output == Output::none ? 0 : output == Output::sample ? 1 : tokens.size(); }
};

struct Step {
  std::vector<CacheCommand> cache_commands;  // Carried out first, in order.
  std::vector<SequenceStep> sequences;       // Perhaps none, and each at most once; their rows follow one another.

  void fields(auto& visit) { visit(cache_commands, sequences); }
};

// Natural logarithms of the model's own probabilities: before the mask and all of Sampling.
struct Logprobs {
  float sampled = 0;
  std::vector<std::pair<TokenId, float>> top;  // The likeliest first.

  void fields(auto& visit) { visit(sampled, top); }
};

struct StepResult {
  std::vector<TokenId> samples;    // One for each sequence with Output::sample.
  std::vector<float> logits;       // [rows][vocabulary] of the sequences with Output::logits.
  std::vector<Logprobs> logprobs;  // One for each sample whose sequence wants them.
  // From a back end, one for each ExportBlock. At the head, [ranks][ExportBlocks].
  std::vector<std::string> blocks;

  void fields(auto& visit) { visit(samples, logits, logprobs, blocks); }

  void clear() { samples.clear(), logits.clear(), logprobs.clear(), blocks.clear(); }
};

// What a back end reserves room for, once.
struct StepLimits {
  size_t tokens = 0, output_rows = 0;  // In one Step.
  size_t sequences = 0;
  size_t context = 0;  // Tokens in one sequence.
  std::array<size_t, kPagePools> pages{};
  size_t snapshots = 0;  // Slots of state beyond those of the sequences.

  void fields(auto& visit) { visit(tokens, output_rows, sequences, context, pages, snapshots); }

  size_t slots() const { return sequences + snapshots; }
  size_t blocks(Store store) const { return store == Store::states ? slots() : pages[static_cast<size_t>(store)]; }

  // Throws unless the Step stays within the limits, so that back ends need not check.
  void check(const Step& step) const;
};

}  // namespace yoke

// What the head tells the ranks to do. Prefill, decode and batches of both are all Steps.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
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

// Entries `first` onwards of the sequence's page table. Entry i holds positions i * kPageTokens and up.
struct AssignPages {
  SequenceId sequence = 0;
  PagePool pool = PagePool::full;
  uint32_t first = 0;
  std::vector<uint32_t> pages;

  void fields(auto& visit) { visit(sequence, pool, first, pages); }
};

struct FreeSequence {
  SequenceId sequence = 0;

  void fields(auto& visit) { visit(sequence); }
};

using CacheCommand = std::variant<AssignPages, FreeSequence>;

// Applied in this order: bias, penalties, temperature, top-k, top-p, min-p.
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
  // cannot go back: with it, this is 0 or where the previous Step ended.
  uint32_t position = 0;
  std::vector<TokenId> tokens;
  Output output = Output::none;
  Sampling sampling;
  // What the penalties see: tokens of the prompt, and from index `generated_from` those generated.
  std::vector<TokenId> history;
  uint32_t generated_from = 0;

  void fields(auto& visit) { visit(sequence, position, tokens, output, sampling, history, generated_from); }

  size_t output_rows() const { return output == Output::none ? 0 : output == Output::sample ? 1 : tokens.size(); }
};

struct Step {
  std::vector<CacheCommand> cache_commands;  // Carried out first.
  std::vector<SequenceStep> sequences;       // Each at most once; their rows follow one another.

  void fields(auto& visit) { visit(cache_commands, sequences); }
};

struct StepResult {
  std::vector<TokenId> samples;  // One for each sequence with Output::sample.
  std::vector<float> logits;     // [rows][vocabulary] of the sequences with Output::logits.

  void fields(auto& visit) { visit(samples, logits); }
};

// What a back end reserves room for, once.
struct StepLimits {
  size_t tokens = 0, output_rows = 0;  // In one Step.
  size_t sequences = 0;
  size_t context = 0;  // Tokens in one sequence.
  std::array<size_t, kPagePools> pages{};

  void fields(auto& visit) { visit(tokens, output_rows, sequences, context, pages); }

  // Throws unless the Step stays within the limits, so that back ends need not check.
  void check(const Step& step) const;
};

}  // namespace yoke

#pragma once

#include <vector>

#include "program/step.h"

namespace yoke {

struct Request {
  std::vector<TokenId> prompt;
  size_t max_tokens = 512;
  Sampling sampling;
  size_t penalty_context = 0;  // How many of the latest tokens the penalties see; 0 for all.
  std::vector<TokenId> stop_tokens;
  bool reuse_cache = true;  // Whether it may skip a prefix that the previous request in its place computed.

  // Throws a UsageError that names the first setting that is out of range.
  void check(size_t vocabulary) const;
};

enum class FinishReason : uint8_t { stop, length, cancelled };

struct Completion {
  std::vector<TokenId> tokens;  // Without the stop token.
  FinishReason finish_reason = FinishReason::length;
  size_t cached_tokens = 0;  // Of the prompt.
  // From the start of the batch to the first and the last sample, which may be the stop token.
  double first_sample_s = 0, last_sample_s = 0;
  size_t samples = 0;
};

// Throws a UsageError unless every token is in the vocabulary.
void check_tokens(const std::vector<TokenId>& tokens, size_t vocabulary);

}  // namespace yoke

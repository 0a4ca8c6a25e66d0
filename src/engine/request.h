#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "program/step.h"

namespace yoke {

// Narrows what may be generated, as a grammar does. It is called on the engine's thread, and whatever it throws fails
// its own request alone.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // `mask` covers the model's vocabulary and is zero. Sets bit t % 32 of word t / 32 for each token t that may come
  // next, or returns false if any may.
  virtual bool fill_mask(std::span<uint32_t> mask) = 0;
  // Gets each generated token, except a stop token, and guesses at them that its masks allow.
  virtual void accept(TokenId token) = 0;
  // Takes back the last `count`, which were wrong guesses.
  virtual void roll_back(size_t count) = 0;
};

inline constexpr size_t kMostTopLogprobs = 20;

struct Request {
  std::vector<TokenId> prompt;
  size_t max_tokens = 512;  // The end of the context also ends a reply.
  Sampling sampling;
  size_t penalty_context = 0;          // How many of the latest tokens the penalties see; 0 for all.
  std::vector<TokenId> stop_tokens;    // None runs on to max_tokens.
  bool reuse_cache = true;             // Whether it may use the prefix cache, and add to it.
  std::optional<size_t> top_logprobs;  // If set, each token comes with its log-probability and so many of the best.
  std::shared_ptr<Constraint> constraint;
  // Lengths of the prompt at which a later prompt may well branch off: the end of the system text and the tools, and
  // the start of the reply's header. Only hints; each costs a recurrent or windowed model a snapshot, so give few.
  std::vector<size_t> branch_points;
  // Rounding varies with the rows of a Step. If this is set, no timing decides how many guesses its Steps check.
  bool is_repeatable = false;

  // Throws a UsageError that names the first setting that is out of range.
  void check(size_t vocabulary) const;
};

enum class FinishReason : uint8_t { stop, length, cancelled };

struct GuessCounts {
  uint64_t checked = 0, right = 0;
};

struct Completion {
  std::vector<TokenId> tokens;  // Without the stop token.
  FinishReason finish_reason = FinishReason::length;
  size_t cached_tokens = 0;  // Of the prompt.
  // From the start of the batch to the first and the last sample, which may be the stop token.
  double first_sample_s = 0, last_sample_s = 0;
  size_t samples = 0;
  GuessCounts guesses;
};

// Throws a UsageError unless every token is in the vocabulary.
void check_tokens(const std::vector<TokenId>& tokens, size_t vocabulary);

}  // namespace yoke

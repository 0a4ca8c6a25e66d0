// What a request reports, in order: Progress, at least once if it starts at all; its Tokens; one Finished or Failed.
// Until the first event it is queued.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "engine/request.h"

namespace yoke::event {

// In tokens of the prompt. One comes when the request leaves the queue, and one after each chunk but the last.
struct Progress {
  size_t cached = 0;
  size_t done = 0;  // The cached ones included.
};

// Never a stop token.
struct Token {
  TokenId id = 0;
  std::optional<Logprobs> logprobs;
};

struct Finished {
  FinishReason reason = FinishReason::length;
  size_t cached_tokens = 0;  // Of the prompt.
  size_t samples = 0;        // The Tokens, and the stop token if there was one.
  GuessCounts guesses;
};

struct Failed {
  std::string message;
  bool is_outage = false;  // The cluster is at fault rather than this request, which may succeed later.
};

}  // namespace yoke::event

namespace yoke {

using Event = std::variant<event::Progress, event::Token, event::Finished, event::Failed>;

inline bool is_last(const Event& event) {
  return std::holds_alternative<event::Finished>(event) || std::holds_alternative<event::Failed>(event);
}

// Totals since the start, and then the present state.
struct Counters {
  uint64_t finished_requests = 0, cancelled_requests = 0, failed_requests = 0, refused_requests = 0;
  uint64_t prompt_tokens = 0, cached_tokens = 0;  // Of the requests that have started.
  uint64_t prefilled_tokens = 0;                  // Really computed, also after a pre-emption.
  uint64_t generated_tokens = 0, steps = 0, preemptions = 0, evictions = 0;
  uint64_t disk_tokens_read = 0, disk_bytes_written = 0;
  GuessCounts guesses;

  size_t running_requests = 0, queued_requests = 0;
  size_t pages = 0, used_pages = 0;  // Of kPageTokens each. The used ones include those that are only cached.
  size_t cached_prefixes = 0;
  uint64_t disk_bytes = 0;
};

}  // namespace yoke

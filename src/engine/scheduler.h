#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "engine/page_accounts.h"
#include "engine/request.h"

namespace yoke {

// Turns a batch of requests into Steps, and their results into completions. It touches no rank and no tensor.
//
// Prompts go first, in chunks. Decoding then runs one token ahead of the results, so the ranks never wait for the head.
class Scheduler {
 public:
  // Gets each token of request `index` but its stop token, and returns whether to go on with that request.
  using OnToken = std::function<bool(size_t index, TokenId token)>;

  // `window` is the widest sliding window, or 0.
  Scheduler(const StepLimits& limits, size_t window, bool has_recurrent_state = false);

  // With no Step in flight. Request i takes sequence i, and whatever that still has cached.
  void begin(std::span<const Request> requests);
  // Nothing if all is done, or if the next Step depends on a result.
  std::optional<Step> next_step();
  // The result of the oldest Step in flight.
  void accept(const StepResult& result, const OnToken& on_token);
  void cancel();
  std::vector<Completion> completions() const;

  // A Step that returns the logits of tokens[position] onwards, as far as one chunk goes. It takes sequence 0.
  Step scoring_step(std::span<const TokenId> tokens, size_t position);

 private:
  struct Sequence {
    Request request;
    Completion completion;
    std::vector<TokenId> tokens;  // The prompt, and every sample that has come back.
    size_t position = 0;          // How many tokens have been sent to the ranks.
    size_t awaited = 0;           // Samples asked for that have not come back.
    bool active = false;
  };

  bool can_decode(const Sequence& sequence) const;
  void add_tokens(Step& step, SequenceId id, std::vector<TokenId> tokens, Output output);
  void accept_sample(SequenceId id, TokenId token, const OnToken& on_token);

  StepLimits limits_;
  bool has_recurrent_state_;
  PageAccounts pages_;
  std::vector<Sequence> sequences_;
  size_t batch_size_ = 0;
  std::deque<std::vector<SequenceId>> sampling_;  // For each Step in flight, who gets its samples.
  Clock::time_point start_;
};

}  // namespace yoke

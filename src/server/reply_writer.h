// The one stream of events. A dialect's writer turns it into that API's events, or into one body at the end.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"
#include "server/api_error.h"
#include "text/reply/reply_event.h"

namespace yoke::server {

struct TokenOdds {
  TokenId id = 0;
  std::string bytes;  // Perhaps part of a character.
  float logprob = 0;
};

struct SampledToken {
  TokenOdds chosen;
  std::vector<TokenOdds> best;
};

struct Piece : ReplyEvent {
  std::string call_id;               // With a call_begin.
  std::vector<SampledToken> tokens;  // With content, if log-probabilities are wanted. `text` may then be empty.
};

struct Ending {
  enum class Reason : uint8_t { stop_token, stop_string, tool_calls, max_tokens, context };

  Reason reason = Reason::stop_token;
  std::string stop_string;

  bool is_cut() const { return reason == Reason::max_tokens || reason == Reason::context; }
};

// In tokens. The prompt includes the cached ones, and the generated ones include the reasoning and the stop token.
struct Usage {
  size_t prompt = 0, cached = 0, generated = 0, reasoning = 0;
};

// Gets begin; then add, end_choice and keep_alive; and last either end or fail.
class ReplyWriter {
 public:
  explicit ReplyWriter(bool streams) : streams_(streams) {}
  virtual ~ReplyWriter() = default;

  // `usage` has the prompt's size and, unless the request is still queued, how much of it is cached.
  virtual void begin(const Usage& /*usage*/) {}
  virtual void add(size_t choice, const Piece& piece) = 0;
  virtual void end_choice(size_t choice, const Ending& ending) = 0;
  virtual void end(const Usage& usage) = 0;
  // These two are for streams alone.
  virtual void keep_alive(size_t tokens_read, size_t prompt_tokens) = 0;
  virtual void fail(const ApiError& error) = 0;

  // The bytes for the client since the last call.
  std::string take_output() { return std::exchange(output_, {}); }

 protected:
  bool streams() const { return streams_; }
  void write(std::string_view bytes) { output_ += bytes; }

 private:
  bool streams_;
  std::string output_;
};

}  // namespace yoke::server

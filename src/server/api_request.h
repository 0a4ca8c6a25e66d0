// The one request type. Each dialect translates its body into this, and brings a writer for the reply.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "engine/request.h"
#include "server/reply_writer.h"

namespace yoke::server {

// Of one request: its prompts times its copies.
inline constexpr size_t kMostChoices = 64;

using RawPrompt = std::variant<std::string, std::vector<TokenId>>;

struct ApiRequest {
  Api api = Api::openai;  // Whose errors the client expects.

  // Either a chat-completions body, of which ChatAdapter::prepare says what counts, or raw prompts. With neither, the
  // reply is empty.
  std::shared_ptr<Json> chat;
  std::vector<RawPrompt> raw_prompts;
  std::string reply_start;  // Of a chat's reply, for the model to continue.
  size_t copies = 1;        // Choices for each prompt.

  // Without the prompt and what follows from it. With a `max_tokens` of 0 the prompt is only read into the cache.
  Request settings;
  std::vector<std::string> stop_strings;
  bool streams = false;

  std::string call_id_prefix = "call_";
  std::vector<std::string> skipped_tools;  // The types of those that an API's own servers would have run.
};

// What a request gets unless it says otherwise.
struct Defaults {
  std::string model_name;
  Sampling sampling;
  std::optional<size_t> max_tokens;
  std::vector<TokenId> stop_tokens;
};

struct Translation {
  ApiRequest request;
  std::unique_ptr<ReplyWriter> writer;
};

}  // namespace yoke::server

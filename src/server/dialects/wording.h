// What the dialects share in writing a reply.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/reply_writer.h"

namespace yoke::server {

// `prefix` and 32 random hexadecimal digits.
std::string new_id(std::string_view prefix);

// A server-sent event without a name, and one named after its "type".
std::string data_event(const Json& data);
std::string typed_event(const Json& data);

// The bytes, or if they are not whole characters their escapes after "bytes:", as OpenAI writes them.
std::string token_spelling(const std::string& bytes);
// OpenAI's list of token, logprob, bytes and top_logprobs, with the ids as well.
Json logprobs_list(const std::vector<SampledToken>& tokens);

// Some clients return reasoning only in the field where the APIs' own servers encrypt it. This is an encoding, and
// hides nothing. Unpacking gives nothing for what another server wrote.
std::string pack_reasoning(std::string_view text);
std::optional<std::string> unpack_reasoning(std::string_view packed);

}  // namespace yoke::server

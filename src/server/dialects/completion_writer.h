// The replies to OpenAI's chat completions and plain completions, which share their envelope.
#pragma once

#include <memory>

#include "server/dialects/dialects.h"
#include "server/dialects/fields.h"

namespace yoke::server {

std::unique_ptr<ReplyWriter> make_chat_writer(const Field& body, const ApiRequest& request, const Defaults& defaults);
std::unique_ptr<ReplyWriter> make_plain_writer(const Field& body, const ApiRequest& request, const Defaults& defaults);

}  // namespace yoke::server

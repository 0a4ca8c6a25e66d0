// The APIs. Each function reads one kind of body, and throws a UsageError that names the field at fault.
#pragma once

#include <string_view>

#include "server/api_request.h"

namespace yoke::server {

// It may take `body` apart.
using Dialect = Translation (*)(Json& body, const Defaults& defaults);

Translation translate_chat_completion(Json& body, const Defaults& defaults);
Translation translate_completion(Json& body, const Defaults& defaults);
Translation translate_response(Json& body, const Defaults& defaults);
Translation translate_message(Json& body, const Defaults& defaults);

// Parses `text`, which must be a JSON object of a sane size, and gives it to the dialect.
Translation translate(Dialect dialect, std::string_view text, const Defaults& defaults);

}  // namespace yoke::server

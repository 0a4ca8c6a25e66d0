#pragma once

#include "base/json_fwd.h"

namespace yoke {

// Throws a UsageError that names the field, unless the parts of a chat-completions body that a template sees have
// the right shape.
void check_chat_request(const Json& request);

// The member `key` of an object, or null if it is absent or JSON's null.
const Json* find_field(const Json& object, const char* key);

}  // namespace yoke

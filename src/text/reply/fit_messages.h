#pragma once

#include "base/json_fwd.h"
#include "text/reply/template_ways.h"

namespace yoke {

// Rewrites checked messages into ones that the template accepts. What becomes of a message depends only on those
// before it, so the prompt of a growing conversation keeps its prefix. `tools` are described in the system message if
// the template cannot show them.
Json fit_messages(const Json& messages, const Json& tools, const TemplateWays& ways);

}  // namespace yoke

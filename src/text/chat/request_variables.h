#pragma once

#include "base/json_fwd.h"
#include "text/chat/conventions.h"

namespace yoke {

// Turns a checked request into the variables that transformers gives a template, in the forms that this template
// reads, and renders it. Every string of the request is marked literal, except the standard names of roles.
MarkedText render_request(const jinja::Template& program, const Json& request, const SpecialTokens& tokens,
                          const Conventions& conventions, const jinja::Budget& budget = {});

}  // namespace yoke

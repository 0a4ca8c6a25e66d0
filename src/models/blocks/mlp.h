#pragma once

#include <string>

#include "program/builder.h"

namespace yoke {

// down_proj(silu(gate_proj(in)) * up_proj(in)), split over the team along the intermediate width.
Value gated_mlp(ProgramBuilder& builder, const std::string& module, Value in, size_t intermediate, bool has_bias);

}  // namespace yoke

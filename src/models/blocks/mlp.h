#pragma once

#include <string>

#include "program/builder.h"

namespace yoke {

// This rank's term of down_proj(silu(gate_proj(in)) * up_proj(in)), which is split along the intermediate width.
Value gated_mlp(ProgramBuilder& builder, const std::string& module, Value in, size_t intermediate,
                bool has_bias = false);

}  // namespace yoke

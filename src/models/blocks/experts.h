#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace yoke {

struct ExpertSettings {
  size_t count, intermediate;
  op::Route route;  // Its values and bias are filled in by the block.
  bool has_selection_bias = false;

  // The sizes, with softmax routing.
  static ExpertSettings read(const Config& config);
};

// `module` is the feed-forward block's, such as "model.layers.3.mlp". Every rank gets the same routes.
Value route_tokens(ProgramBuilder& builder, const std::string& module, Value in, const ExpertSettings& settings);

// This rank's term of each chosen expert's output, [chosen][width of `in`]. With whole experts, a term is either the
// whole output or zero.
Value expert_outputs(ProgramBuilder& builder, const std::string& module, Value in, Value routes,
                     const ExpertSettings& settings, ExpertPlacement placement);

// This rank's term of the usual mixture: the weighted sum of the chosen experts' outputs. Unless the Share says
// otherwise, experts that are wide enough are split, since that balances the load and costs no more traffic.
Value mixture_of_experts(ProgramBuilder& builder, const std::string& module, Value in, const ExpertSettings& settings);

}  // namespace yoke

#pragma once

#include <string>

#include "checkpoint/model_source.h"
#include "cluster/speculation.h"

namespace yoke {

// Finds the draft model `name` as locate_model() does. Throws unless its tokens mean what those of `source` do, and
// `speculation` has a use for it.
void attach_draft_model(ModelSource& source, const std::string& name, const Speculation& speculation);

}  // namespace yoke

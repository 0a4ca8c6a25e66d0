#pragma once

#include "engine/model_text.h"
#include "server/api_request.h"

namespace yoke::server {

// The name that the model is known by, and the sampling that its generation_config.json recommends: greedy, if none.
Defaults model_defaults(const ModelSource& source, const ModelText& text);

}  // namespace yoke::server

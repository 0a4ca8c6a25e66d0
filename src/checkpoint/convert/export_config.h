#pragma once

#include <span>
#include <string>

#include "checkpoint/convert/export_plan.h"

namespace yoke {

// The config.json of the source's model when it is stored as `weights`, of which most are in `format`.
std::string export_config(const ModelSource& source, std::span<const ExportedWeight> weights, WeightFormat format);

}  // namespace yoke

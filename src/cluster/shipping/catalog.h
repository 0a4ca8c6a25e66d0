#pragma once

#include "cluster/shipping/protocol.h"

namespace yoke::shipping {

// Builds the Program of `share`, and fills in the catalog's answers, weights and pieces.
void list_share(const Config& config, const WeightSource& weights, const Share& share, Catalog& catalog);

}  // namespace yoke::shipping

#pragma once

#include "cluster/shipping/protocol.h"

namespace yoke::shipping {

// Builds the Program of `share` of the catalog's model, and fills in its answers, weights and pieces.
void list_share(const WeightSource& weights, const Share& share, Catalog& catalog);

}  // namespace yoke::shipping

// Chooses among measured paths. It depends on nothing but its arguments, so every rank chooses alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "comm/address.h"
#include "comm/paths.h"

namespace yoke {

struct Route {
  struct Strand {
    std::vector<size_t> hops;  // Indices of paths, one fewer than `ranks`.
    uint32_t weight = 1;       // Its share of a large message.
  };

  std::vector<size_t> ranks;    // The lower end, any relays, and the higher end.
  std::vector<Strand> strands;  // The one for small messages first. Empty if nothing joins the ends.
};

// For each path, whether its rate can change what choose_routes() does.
std::vector<bool> find_deciding_rates(const std::vector<Address>& addresses, const std::vector<Path>& paths);

// Gives a route for each pair of ranks, and writes a reason into each usable path that it passes over.
std::vector<Route> choose_routes(const std::vector<Address>& addresses, std::vector<Path>& paths);

}  // namespace yoke

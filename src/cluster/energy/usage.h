// The head's sums over the readings of the ranks' sensors.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cluster/accounts.h"

namespace yoke::energy {

using Tracks = std::vector<const EnergyTrack*>;

// The tracks that add up to the energy of these ranks, with nothing counted twice. None if some rank has no sensor.
Tracks tracks_to_count(std::span<const Report> ranks);

// Between two moments. Nothing without tracks, or if one has too few readings in that time to measure it.
std::optional<double> joules_between(const Tracks& tracks, double begin, double end);
// The highest mean power of them all together over half a second, or over the whole time if that is shorter.
std::optional<double> peak_watts_between(const Tracks& tracks, double begin, double end);

}  // namespace yoke::energy

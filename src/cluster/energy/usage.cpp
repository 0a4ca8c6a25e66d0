#include "cluster/energy/usage.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace yoke::energy {
namespace {

// With fewer, the figure would mostly be that of the time before and after.
constexpr ptrdiff_t kFewestReadings = 3;
// Several of a slow sensor's steps, whose moments are known only to about 10 ms.
constexpr double kPeakWindowSeconds = 0.5;

bool resolves(const EnergyTrack& track, double begin, double end) {
  const std::vector<double>& moments = track.moments;
  return moments.size() == track.joules.size() &&
         std::ranges::upper_bound(moments, end) - std::ranges::lower_bound(moments, begin) >= kFewestReadings &&
         moments.front() <= begin && moments.back() >= end;
}

double joules_at(const EnergyTrack& track, double moment) {
  const size_t next = std::clamp<size_t>(std::ranges::lower_bound(track.moments, moment) - track.moments.begin(), 1,
                                         track.moments.size() - 1);
  const double part = (moment - track.moments[next - 1]) / (track.moments[next] - track.moments[next - 1]);
  return std::lerp(track.joules[next - 1], track.joules[next], part);
}

double sum_between(const Tracks& tracks, double begin, double end) {
  double joules = 0;
  for (const EnergyTrack* track : tracks) joules += joules_at(*track, end) - joules_at(*track, begin);
  return joules;
}

}  // namespace

Tracks tracks_to_count(std::span<const Report> ranks) {
  Tracks tracks;
  std::set<std::string> counted;
  for (const Report& rank : ranks) {
    const std::vector<EnergyTrack>& own = rank.account.energy;
    if (own.empty()) return {};
    const bool has_whole_machine = std::ranges::any_of(own, &EnergyTrack::is_whole_machine);
    for (const EnergyTrack& track : own) {
      if (track.is_whole_machine == has_whole_machine && counted.insert(track.id).second) tracks.push_back(&track);
    }
  }
  return tracks;
}

std::optional<double> joules_between(const Tracks& tracks, double begin, double end) {
  const auto is_resolved = [&](const EnergyTrack* track) { return resolves(*track, begin, end); };
  if (tracks.empty() || !std::ranges::all_of(tracks, is_resolved)) return std::nullopt;
  return sum_between(tracks, begin, end);
}

std::optional<double> peak_watts_between(const Tracks& tracks, double begin, double end) {
  const std::optional<double> joules = joules_between(tracks, begin, end);
  if (!joules) return std::nullopt;
  double peak = *joules / (end - begin);
  const auto try_window = [&](double from) {
    const double to = from + kPeakWindowSeconds;
    if (from >= begin && to <= end) peak = std::max(peak, sum_between(tracks, from, to) / kPeakWindowSeconds);
  };
  for (const EnergyTrack* track : tracks) {
    for (const double moment : track->moments) try_window(moment), try_window(moment - kPeakWindowSeconds);
  }
  return peak;
}

}  // namespace yoke::energy

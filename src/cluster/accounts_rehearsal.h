// Tells exchanging from waiting.
//
// A rank's time in its Group is both: data on its way, and peers that are not ready yet. No clock shows where one ends,
// since a small exchange is over sooner than two machines can agree on the time. So the ranks repeat each kind and size
// of exchange with nobody late. That much is exchanging, and the rest was waiting.
#pragma once

#include <array>

#include "comm/exchange_log.h"
#include "comm/group.h"

namespace yoke {

class Rehearsal {
 public:
  // All ranks make theirs together, each from what it has logged.
  Rehearsal(Group& group, Range team, const ExchangeLog::Tallies& logged);

  // The part of the logged time that was exchanging.
  double exchanging_seconds(const ExchangeLog::Tallies& logged) const;

 private:
  // As in the tallies; 0 for what was not rehearsed.
  std::array<std::array<double, ExchangeLog::kSizeClasses>, Exchange::kKinds> seconds_per_byte_{};
};

}  // namespace yoke

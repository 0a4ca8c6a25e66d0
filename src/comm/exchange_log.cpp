#include "comm/exchange_log.h"

#include <algorithm>
#include <bit>

namespace yoke {

void ExchangeLog::add(const Entry& entry) {
  const Exchange& exchange = entry.exchange;
  const size_t size_class = std::min<size_t>(std::bit_width(exchange.bytes), kSizeClasses - 1);
  Tally& tally = (*tallies_)[static_cast<size_t>(exchange.kind)][size_class];
  ++tally.count;
  tally.bytes += exchange.bytes;
  tally.peer = exchange.peer;
  tally.time += entry.end - entry.begin;
  if (entries_->size() < entries_->capacity()) entries_->push_back(entry);
}

}  // namespace yoke

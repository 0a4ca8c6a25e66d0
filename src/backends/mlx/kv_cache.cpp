#include "backends/mlx/kv_cache.h"

#include <algorithm>

#include "program/step.h"

namespace yoke::mlx {
namespace {

constexpr int kPositionAxis = 2;
constexpr size_t kGrowthTokens = 4 * kPageTokens;

mx::array overwrite(const mx::array& array, size_t first, const mx::array& added) {
  mx::Shape stop = added.shape();
  stop[kPositionAxis] += extent(first);
  return mx::slice_update(array, added, shape(0, 0, first, 0), std::move(stop));
}

}  // namespace

KeysAndValues KvCache::append(size_t position, const KeysAndValues& added, size_t window) {
  if (position == 0) *this = {};
  const Range seen{window == 0 ? 0 : position + 1 - std::min(position + 1, window),
                   position + added.keys.shape(kPositionAxis)};
  if (seen.begin < held_.begin || position > held_.end) {
    fail("a step at position {} needs the keys from {} on, but the cache holds {} to {}", position, seen.begin,
         held_.begin, held_.end);
  }
  // A sequence that resumes early in a long snapshot must not keep arrays of that length: nobody has counted them.
  const size_t room_end = arrays_ ? held_.begin + arrays_->keys.shape(kPositionAxis) : 0;
  if (seen.end > room_end || seen.end + kGrowthTokens <= room_end) {
    // The head may resume a sequence anywhere that its pages allow, so a window is dropped by whole pages.
    make_room({seen.begin / kPageTokens * kPageTokens, position}, seen.end, added);
  }
  const size_t first = position - held_.begin;
  arrays_ = {overwrite(arrays_->keys, first, added.keys), overwrite(arrays_->values, first, added.values)};
  held_.end = seen.end;
  const Range indices{seen.begin - held_.begin, seen.end - held_.begin};
  return {part_of(arrays_->keys, kPositionAxis, indices), part_of(arrays_->values, kPositionAxis, indices)};
}

void KvCache::make_room(Range kept, size_t end, const KeysAndValues& like) {
  const auto regrow = [&](mx::array KeysAndValues::* member) {
    mx::Shape room = (like.*member).shape();
    room[kPositionAxis] = extent(round_up(end - kept.begin, kGrowthTokens) - kept.size());
    mx::array zeros = mx::zeros(room, (like.*member).dtype());
    if (kept.empty()) return zeros;
    const Range indices{kept.begin - held_.begin, kept.end - held_.begin};
    return mx::concatenate({part_of(*arrays_.*member, kPositionAxis, indices), zeros}, kPositionAxis);
  };
  arrays_ = {regrow(&KeysAndValues::keys), regrow(&KeysAndValues::values)};
  held_ = kept;
}

}  // namespace yoke::mlx

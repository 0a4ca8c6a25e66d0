#include "backends/mlx/kv_cache.h"

#include <gtest/gtest.h>

namespace yoke::mlx {
namespace {

KeysAndValues filled(size_t tokens, float value) {
  const mx::array array = mx::full(shape(1, 2, tokens, 8), value);
  return {array, array};
}

TEST(KvCache, ResumingEarlyInALongSnapshotKeepsOnlyShortArrays) {
  KvCache snapshot;
  snapshot.append(0, filled(5000, 1), 0);
  KvCache resumed = snapshot;
  mx::array keys = resumed.append(10, filled(1, 3), 0).keys;
  EXPECT_EQ(mx::sum(keys).item<float>(), 2 * 8 * (10 + 3));
  EXPECT_LT(keys.buffer_size(), sizeof(float) * 2 * 8 * 1000);  // It is a view of all that is kept.
}

}  // namespace
}  // namespace yoke::mlx

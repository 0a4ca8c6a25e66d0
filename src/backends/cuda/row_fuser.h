#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/cache.h"
#include "backends/cuda/kernels/chain.h"
#include "backends/cuda/values.h"

namespace yoke::cuda {

// Collects neighbouring row operations into chains, and as many chains as can run side by side into one launch. A value
// that only the next link reads never reaches memory.
class RowFuser {
 public:
  // A Link whose addresses are not known yet.
  struct Draft {
    Link link;
    Buffer *view = nullptr, *table = nullptr;
    std::optional<Value> out;
    int span = 1;
  };

  RowFuser(const Program& program, Values& values, Schedule& schedule, const Batch& batch, const Cache& cache,
           const Queue& queue);

  // Whether `value` is the latest result of an open chain.
  bool can_continue(Value value) const;
  // Begins a chain with a link that reads memory.
  void begin(const Draft& draft, const ValueType& type);
  // Applies a link to `in`.
  void apply(Value in, const Draft& draft);
  // Makes values[value].narrow, unless that is done already.
  void copy_narrow(Value value);
  // Adds the keys and values to a layer's cache, and flushes.
  void append(Value keys, Value values, Cache::Region region, CacheView shape);

  // Schedules the open chains. Whatever reads their results from memory must come after this.
  void flush();

 private:
  struct OpenChain {
    int width, span;
    std::vector<Draft> drafts;
  };

  bool writes(const Buffer* buffer) const;
  std::vector<Draft> with_stores(const OpenChain& chain) const;

  const Program& program_;
  Values& values_;
  Schedule& schedule_;
  const Batch& batch_;
  const Cache& cache_;
  const Queue& queue_;
  Rows rows_ = Rows::tokens;
  std::vector<OpenChain> chains_;
  std::optional<std::pair<Cache::Region, CacheView>> pages_;
};

}  // namespace yoke::cuda

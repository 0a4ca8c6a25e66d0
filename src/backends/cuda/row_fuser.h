#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backends/cuda/cache.h"
#include "backends/cuda/kernels/chain.h"
#include "backends/cuda/values.h"

namespace yoke::cuda {

// Collects neighbouring row operations into chains, and as many chains as can run side by side into one launch. A value
// that only the next stage reads never reaches memory.
class RowFuser {
 public:
  enum class Stage : uint8_t { source, first_norm, mix, second_norm, rope, growth, gate, cap, out };

  // A Chain whose addresses are not known yet.
  struct Draft {
    Chain chain{};
    std::vector<std::pair<View Chain::*, Buffer*>> views;
    std::vector<Buffer*> outs;
    Stage stage = Stage::source;  // The latest.
    std::optional<Value> result;  // Of that stage.
  };

  RowFuser(const Program& program, Values& values, Schedule& schedule, const Batch& batch, const Cache& cache,
           const Queue& queue);

  // Whether `value` is the latest result of an open chain.
  bool is_open(Value value) const;
  // Begins a chain. `in` and `routes` may be null.
  Chain& begin(Value out, Chain::Source source, Buffer* in, Buffer* routes = nullptr);
  // Takes `in` through a stage, which the caller then describes. A norm asks for Stage::first_norm and may be given the
  // second. `operand`, if any, is read into `field`.
  Draft& apply(Value in, Stage stage, Value out, int span = 0, View Chain::* field = nullptr,
               Buffer* operand = nullptr);
  // Makes values[value].narrow, unless that is done already.
  void copy_narrow(Value value);
  // Adds the keys and values to a layer's cache, and flushes.
  void append(Value keys, Value values, Cache::Region region, CacheView shape);

  // Schedules the open chains. Whatever reads their results from memory must come after this.
  // They are skipped in a Step for which `is_done` says that an earlier kernel has written their results.
  void flush(std::function<bool()> is_done = {});
  // Where the last stage of a chain writes `value`.
  std::vector<Buffer*> outlets_of(Value value) const;

 private:
  bool writes(const Buffer* buffer) const;
  Draft& open(const ValueType& type, Chain::Source source, Buffer* in, Buffer* routes);
  Draft& continue_from(Value in, Stage stage, int span);

  const Program& program_;
  Values& values_;
  Schedule& schedule_;
  const Batch& batch_;
  const Cache& cache_;
  const Queue& queue_;
  Rows rows_ = Rows::tokens;
  std::vector<Draft> drafts_;
  std::optional<std::pair<Cache::Region, CacheView>> pages_;
};

}  // namespace yoke::cuda

#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "backends/cuda/batch.h"
#include "program/arena.h"

namespace yoke::cuda {

// Rows of activations, or plain bytes. It has an address once the Schedule is allocated.
struct Buffer : Tenancy {
  View view;

  template <class T>
  T* data() const {
    return static_cast<T*>(view.data);
  }
};

// The launches of a Step, in order, and the memory that they share.
class Schedule {
 public:
  using Task = std::function<void()>;

  Buffer* new_rows(size_t rows, size_t width, bool narrow);
  Buffer* new_bytes(size_t bytes);

  // The task is skipped in a Step without such rows. `buffers` are all that it touches; null ones are ignored.
  void add(Rows rows, const std::vector<Buffer*>& buffers, Task task);
  // The tasks since the last call belong to this part.
  void end_part(ProgramPart part) { part_bounds_[static_cast<size_t>(part) + 1] = tasks_.size(); }
  size_t size() const { return tasks_.size(); }
  void allocate();
  void run(const Batch& batch) const;

 private:
  std::deque<Buffer> buffers_;
  std::vector<std::pair<Rows, Task>> tasks_;
  std::array<size_t, kProgramParts + 1> part_bounds_{};  // In tasks.
  Memory memory_;
};

}  // namespace yoke::cuda

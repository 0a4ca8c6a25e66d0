#include "backends/cuda/schedule.h"

namespace yoke::cuda {

Buffer* Schedule::new_rows(size_t rows, size_t width, bool narrow) {
  const size_t pitch = round_up(width, 8);
  Buffer* buffer = new_bytes(rows * pitch * (narrow ? 2 : 4));
  buffer->view = {nullptr, static_cast<int>(pitch), narrow};
  return buffer;
}

Buffer* Schedule::new_bytes(size_t bytes) {
  constexpr size_t kAlignment = 256;
  return &buffers_.emplace_back(Buffer{{round_up(bytes, kAlignment)}});
}

void Schedule::add(Rows rows, const std::vector<Buffer*>& buffers, Task task) {
  for (Buffer* buffer : buffers) {
    if (buffer != nullptr) buffer->use_at(tasks_.size());
  }
  tasks_.emplace_back(rows, std::move(task));
}

void Schedule::allocate() {
  std::vector<Tenancy*> all;
  all.reserve(buffers_.size());
  for (Buffer& buffer : buffers_) all.push_back(&buffer);
  memory_ = Memory::on_device(assign_offsets(std::move(all)), "a chunk's activations");
  for (Buffer& buffer : buffers_) buffer.view.data = memory_.data() + buffer.offset;
}

void Schedule::run(const Batch& batch) const {
  const auto part = static_cast<size_t>(batch.shape().part);
  for (const auto& [rows, task] :
       std::span(tasks_.data() + part_bounds_[part], tasks_.data() + part_bounds_[part + 1])) {
    if (batch.count(rows) != 0) task();
  }
}

}  // namespace yoke::cuda

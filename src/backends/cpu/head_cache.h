#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/page_store.h"

namespace yoke::cpu {

// One attention layer's keys and values. In a page, each KV head has two packed matrices, so that attention is two
// ordinary products: its keys, [kPageTokens][head_dim], and its transposed values, [head_dim][kPageTokens].
class HeadCache {
 public:
  HeadCache(PageStore& pages, PagePool pool, size_t kv_heads, size_t head_dim, const Kernels& kernels, bool precise);

  const FormatKernels& format() const { return *format_; }
  // The padded head_dim, as the columns of the keys and as the rows of the values.
  size_t key_columns() const { return key_columns_; }
  size_t value_rows() const { return value_rows_; }
  size_t key_panel_bytes() const { return key_columns_ * kernels_.lanes * element_bytes_; }
  size_t value_panel_bytes() const { return kPageTokens * kernels_.lanes * element_bytes_; }
  size_t key_bytes() const { return kPageTokens * key_columns_ * element_bytes_; }
  size_t value_bytes() const { return kPageTokens * value_rows_ * element_bytes_; }

  std::byte* keys(SequenceId sequence, size_t page, size_t head) const {
    return pages_.find(region_, sequence, page) + head * head_bytes();
  }
  std::byte* values(SequenceId sequence, size_t page, size_t head) const {
    return keys(sequence, page, head) + key_bytes();
  }

  size_t scratch_bytes() const { return key_columns_ * sizeof(float); }
  void store(SequenceId sequence, size_t position, size_t head, const float* key, const float* value,
             std::byte* scratch) const;

 private:
  size_t head_bytes() const { return key_bytes() + value_bytes(); }

  const PageStore& pages_;
  const Kernels& kernels_;
  const FormatKernels* format_;
  Form form_;
  size_t element_bytes_, head_dim_, key_columns_, value_rows_;
  PageStore::Region region_;
};

}  // namespace yoke::cpu

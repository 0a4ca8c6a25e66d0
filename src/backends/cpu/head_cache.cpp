#include "backends/cpu/head_cache.h"

#include <cstring>

namespace yoke::cpu {
namespace {

constexpr size_t kLaneBytes = 4;  // One FP32 column of a row, or two BF16 columns.

// Writes `rows` values, one into each row of a packed matrix, at `first` in the first.
template <size_t kElementBytes>
void store_column(const std::byte* values, size_t rows, size_t lanes, size_t panel_bytes, std::byte* first) {
  for (size_t row = 0; row < rows; row += lanes, first += panel_bytes) {
    for (size_t lane = 0; lane < lanes; ++lane) {
      std::memcpy(first + lane * kLaneBytes, values + (row + lane) * kElementBytes, kElementBytes);
    }
  }
}

}  // namespace

HeadCache::HeadCache(PageStore& pages, PagePool pool, size_t kv_heads, size_t head_dim, const Kernels& kernels,
                     bool precise)
    : pages_(pages),
      kernels_(kernels),
      format_(kernels.for_format(precise ? kF32 : kBf16)),
      form_(precise ? Form::f32 : Form::bf16),
      element_bytes_(prepared_bytes(form_, 1)),
      head_dim_(head_dim),
      key_columns_(round_up(head_dim, kMaxLanes)),
      value_rows_(round_up(key_columns_, kTilePanels * kernels.lanes)),
      region_(pages.reserve(store_of(pool), kv_heads * head_bytes())) {}

void HeadCache::store(SequenceId sequence, size_t position, size_t head, const float* key, const float* value,
                      std::byte* scratch) const {
  const size_t page = position / kPageTokens, token = position % kPageTokens;
  const size_t lanes = kernels_.lanes, vector_bytes = lanes * kLaneBytes;
  const auto convert = kernels_.prepare[static_cast<size_t>(form_)];

  convert(key, head_dim_, key_columns_, scratch);
  std::byte* row = keys(sequence, page, head) + token / lanes * key_panel_bytes() + token % lanes * kLaneBytes;
  for (size_t i = 0, words = key_columns_ * element_bytes_ / kLaneBytes; i < words; ++i) {
    std::memcpy(row + i * vector_bytes, scratch + i * kLaneBytes, kLaneBytes);
  }

  convert(value, head_dim_, key_columns_, scratch);
  const size_t offset = token * element_bytes_;
  std::byte* column = values(sequence, page, head) + offset / kLaneBytes * vector_bytes + offset % kLaneBytes;
  (form_ == Form::f32 ? store_column<4> : store_column<2>)(scratch, key_columns_, lanes, value_panel_bytes(), column);
}

}  // namespace yoke::cpu

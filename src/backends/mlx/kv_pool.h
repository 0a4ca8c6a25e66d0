// The pages of one pool, for attention kernels that read only contiguous arrays.
//
// A running sequence has a strip: for each layer, an array of keys and one of values that span consecutive entries of
// its page table. A page has no memory of its own, but is a place in the strip that last took it. So a sequence that
// ends copies nothing: its strip retires, and lasts as long as pages lie in it. One that starts from such pages copies
// them once, into a strip of its own.
//
// MLX updates an array in place when the update holds the only reference to it. So nothing else may keep a running
// strip's arrays, or views of them, from one Step to the next.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/mlx/fusion.h"
#include "program/step.h"

namespace yoke::mlx {

// Each is [1][KV heads][positions][head_dim].
struct KeysAndValues {
  mx::array keys, values;
};

class KvPool {
 public:
  KvPool(size_t pages, size_t context, mx::Dtype type);

  // Gives the layer's index. `window` is as in op::Attention.
  size_t add_layer(size_t kv_heads, size_t head_dim, size_t window);
  size_t page_bytes() const;

  void assign(const AssignPages& command);
  void free(SequenceId id);
  void copy(uint32_t from, uint32_t to);
  // Views of a page, in the order of its bytes.
  Arrays contents(uint32_t page) const;
  void import(uint32_t page, std::string_view bytes);

  // New tokens go through these three. Until commit() they count for nothing, so a graph can be built on a guess.
  // The drafter's Steps discard nothing, since the model's layers lie in the same strip.
  void reserve(SequenceId id, Range positions, ProgramPart part);
  // Gives what the new tokens see.
  KeysAndValues append(SequenceId id, size_t layer, size_t position, const KeysAndValues& added);
  void commit(SequenceId id, Range positions, ProgramPart part);

  // Shortens the retired strips that have lost many pages. Adds to `unevaluated` what this and copy() have made.
  void tidy(Arrays& unevaluated);

 private:
  struct Layer {
    size_t kv_heads, head_dim, window;
  };
  struct Strip {
    Arrays arrays;  // The keys and then the values of each layer.
    size_t pages = 0;
    bool is_running = false;
  };
  struct Place {
    std::shared_ptr<Strip> strip;
    size_t index = 0;
  };
  struct Sequence {
    std::map<size_t, uint32_t> table;
    std::shared_ptr<Strip> strip;
    size_t first_entry = 0;     // Of the strip.
    size_t end = 0;             // Of the positions that it holds.
    size_t model_position = 0;  // Where the model's latest Step began. What follows may yet be replaced.
  };

  mx::Shape shape_of(size_t array, size_t pages) const;
  size_t first_entry_seen(size_t position) const;
  Place place_of(const Sequence& sequence, size_t entry) const;
  std::shared_ptr<Strip> join(const std::vector<Place>& places, size_t pages) const;
  void move_pages_in(const Sequence& sequence, Range entries);
  void set_place(uint32_t page, Place place);
  void retire(Sequence& sequence);
  void compact(const std::vector<uint32_t>& pages, Arrays& unevaluated);

  mx::Dtype type_;
  size_t most_entries_;
  std::vector<Layer> layers_;
  std::vector<Place> places_;  // For each page. One that holds nothing has no strip.
  std::map<SequenceId, Sequence> sequences_;
  Arrays copies_;
  bool may_have_waste_ = false;
};

}  // namespace yoke::mlx

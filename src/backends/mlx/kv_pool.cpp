#include "backends/mlx/kv_pool.h"

#include <algorithm>
#include <cstring>

namespace yoke::mlx {
namespace {

constexpr int kPositionAxis = 2;

// Room grows in proportion, so the copying that it takes comes to a constant for each token.
size_t with_room_to_grow(size_t pages) { return pages + std::max<size_t>(pages / 8, 4); }

size_t first_seen(size_t position, size_t window) {
  return window == 0 ? 0 : position + 1 - std::min(position + 1, window);
}

mx::array overwrite(const mx::array& array, size_t first, const mx::array& added) {
  mx::Shape stop = added.shape();
  stop[kPositionAxis] += extent(first);
  return mx::slice_update(array, added, shape(0, 0, first, 0), std::move(stop));
}

}  // namespace

KvPool::KvPool(size_t pages, size_t context, mx::Dtype type)
    : type_(type), most_entries_(divide_up(context, kPageTokens)), places_(pages) {}

size_t KvPool::add_layer(size_t kv_heads, size_t head_dim, size_t window) {
  layers_.push_back({kv_heads, head_dim, window});
  return layers_.size() - 1;
}

size_t KvPool::page_bytes() const {
  size_t bytes = 0;
  for (const Layer& layer : layers_) bytes += 2 * layer.kv_heads * kPageTokens * layer.head_dim * type_.size();
  return bytes;
}

mx::Shape KvPool::shape_of(size_t array, size_t pages) const {
  return shape(1, layers_[array / 2].kv_heads, pages * kPageTokens, layers_[array / 2].head_dim);
}

void KvPool::assign(const AssignPages& command) {
  if (layers_.empty()) return;
  Sequence& sequence = sequences_[command.sequence];
  for (size_t i = 0; i < command.pages.size(); ++i) {
    sequence.table[command.first + i] = command.pages[i];
    if (!command.filled) set_place(command.pages[i], {});
  }
  if (!command.filled) return;
  retire(sequence);
  sequence.end = std::max(sequence.end, (command.first + command.pages.size()) * kPageTokens);
}

void KvPool::free(SequenceId id) {
  auto freed = sequences_.extract(id);
  if (!freed || !freed.mapped().strip) return;
  // Pages that another running sequence has copied move there, or they would be held twice.
  for (const auto& [other_id, other] : sequences_) {
    if (!other.strip) continue;
    const size_t first = std::max(other.first_entry, first_entry_seen(other.model_position));
    for (auto each = other.table.lower_bound(first); each != other.table.end(); ++each) {
      const auto [entry, page] = *each;
      if (entry >= other.end / kPageTokens) break;
      if (places_[page].strip == freed.mapped().strip) set_place(page, {other.strip, entry - other.first_entry});
    }
  }
  retire(freed.mapped());
}

// A retired strip never changes, so two pages can be one place in it.
void KvPool::copy(uint32_t from, uint32_t to) {
  Place place = places_[from];
  if (place.strip && place.strip->is_running) {
    place = {join({place}, 1)};
    copies_.insert(copies_.end(), place.strip->arrays.begin(), place.strip->arrays.end());
  }
  set_place(to, std::move(place));
}

Arrays KvPool::contents(uint32_t page) const {
  const auto& [strip, index] = places_[page];
  Arrays views;
  for (size_t i = 0; i < 2 * layers_.size(); ++i) {
    views.push_back(strip ? part_of(strip->arrays[i], kPositionAxis, Range{index, index + 1}.scaled(kPageTokens))
                          : mx::zeros(shape_of(i, 1), type_));
  }
  return views;
}

// The page gets one buffer for all of its arrays, since Metal limits their number.
void KvPool::import(uint32_t page, std::string_view bytes) {
  if (layers_.empty()) return;
  mx::array all = allocate(shape(bytes.size() / type_.size()), type_);
  std::memcpy(all.data<char>(), bytes.data(), bytes.size());
  const auto strip = std::make_shared<Strip>(Strip{.pages = 1});
  Range part;
  for (size_t i = 0; i < 2 * layers_.size(); ++i) {
    part = {part.end, part.end + layers_[i / 2].kv_heads * kPageTokens * layers_[i / 2].head_dim};
    strip->arrays.push_back(mx::reshape(part_of(all, 0, part), shape_of(i, 1)));
  }
  set_place(page, {strip});
}

size_t KvPool::first_entry_seen(size_t position) const {
  size_t first = position;
  for (const Layer& layer : layers_) first = std::min(first, first_seen(position, layer.window));
  return first / kPageTokens;
}

KvPool::Place KvPool::place_of(const Sequence& sequence, size_t entry) const {
  const auto page = sequence.table.find(entry);
  if (page != sequence.table.end() && places_[page->second].strip) return places_[page->second];
  if (sequence.strip && Range{0, sequence.strip->pages}.shifted(sequence.first_entry).contains(entry)) {
    return {sequence.strip, entry - sequence.first_entry};
  }
  fail("a step needs the keys from position {} on, which the cache does not hold", entry * kPageTokens);
}

void KvPool::reserve(SequenceId id, Range positions, ProgramPart part) {
  if (layers_.empty()) return;
  Sequence& sequence = sequences_[id];
  if (positions.begin > sequence.end) {
    fail("a step begins at position {}, but the cache holds the keys only up to {}", positions.begin, sequence.end);
  }
  // The model's next Step may begin at any of the positions that it has just run.
  const bool is_drafter = part == ProgramPart::drafter;
  const size_t kept_end = is_drafter ? sequence.end : positions.begin;
  const Range entries{first_entry_seen(is_drafter ? sequence.model_position : positions.begin),
                      divide_up(std::max(positions.end, kept_end), kPageTokens)};
  const bool fits = sequence.strip && entries.begin >= sequence.first_entry &&
                    entries.end <= sequence.first_entry + sequence.strip->pages;
  if (fits && kept_end != 0) return;

  const Range kept{entries.begin, divide_up(kept_end, kPageTokens)};
  std::vector<Place> places;
  for (size_t entry = kept.begin; entry < kept.end; ++entry) places.push_back(place_of(sequence, entry));
  retire(sequence);
  sequence.strip = join(places, std::min(with_room_to_grow(entries.size()), most_entries_ - entries.begin));
  sequence.strip->is_running = true;
  sequence.first_entry = entries.begin;
  move_pages_in(sequence, kept);
}

KeysAndValues KvPool::append(SequenceId id, size_t layer, size_t position, const KeysAndValues& added) {
  const Sequence& sequence = sequences_.at(id);
  const size_t origin = sequence.first_entry * kPageTokens;
  const Range seen{first_seen(position, layers_[layer].window) - origin,
                   position + added.keys.shape(kPositionAxis) - origin};
  const auto append_to = [&](mx::array& array, const mx::array& more) {
    array = overwrite(array, position - origin, more);
    return part_of(array, kPositionAxis, seen);
  };
  Arrays& arrays = sequence.strip->arrays;
  return {append_to(arrays[2 * layer], added.keys), append_to(arrays[2 * layer + 1], added.values)};
}

void KvPool::commit(SequenceId id, Range positions, ProgramPart part) {
  if (layers_.empty()) return;
  Sequence& sequence = sequences_.at(id);
  if (part == ProgramPart::model) sequence.model_position = positions.begin, sequence.end = 0;
  sequence.end = std::max(sequence.end, positions.end);
  move_pages_in(sequence, {positions.begin / kPageTokens, divide_up(positions.end, kPageTokens)});
}

// A new strip of `pages`, which begins with what is at `places`.
std::shared_ptr<KvPool::Strip> KvPool::join(const std::vector<Place>& places, size_t pages) const {
  std::vector<std::pair<const Strip*, Range>> runs;
  for (const auto& [strip, index] : places) {
    if (runs.empty() || runs.back().first != strip.get() || runs.back().second.end != index) {
      runs.emplace_back(strip.get(), Range{index, index});
    }
    ++runs.back().second.end;
  }
  auto joined = std::make_shared<Strip>(Strip{.pages = pages});
  for (size_t i = 0; i < 2 * layers_.size(); ++i) {
    Arrays parts;
    for (const auto& [strip, run] : runs) {
      parts.push_back(part_of(strip->arrays[i], kPositionAxis, run.scaled(kPageTokens)));
    }
    if (pages > places.size()) parts.push_back(mx::zeros(shape_of(i, pages - places.size()), type_));
    // A lone part would stay a view, which keeps all of its source.
    joined->arrays.push_back(parts.size() == 1 ? mx::contiguous(parts[0]) : mx::concatenate(parts, kPositionAxis));
  }
  return joined;
}

void KvPool::move_pages_in(const Sequence& sequence, Range entries) {
  const auto end = sequence.table.lower_bound(entries.end);
  for (auto each = sequence.table.lower_bound(entries.begin); each != end; ++each) {
    set_place(each->second, {sequence.strip, each->first - sequence.first_entry});
  }
}

void KvPool::set_place(uint32_t page, Place place) {
  may_have_waste_ |= places_[page].strip && !places_[page].strip->is_running;
  places_[page] = std::move(place);
}

void KvPool::retire(Sequence& sequence) {
  if (!sequence.strip) return;
  std::exchange(sequence.strip, nullptr)->is_running = false;
  may_have_waste_ = true;
}

// A strip is compacted once half of it is waste, or sooner while the waste of all comes to a sixteenth of the pool.
void KvPool::tidy(Arrays& unevaluated) {
  std::ranges::move(std::exchange(copies_, {}), std::back_inserter(unevaluated));
  if (!std::exchange(may_have_waste_, false)) return;
  std::map<const Strip*, std::vector<uint32_t>> pages_in;
  for (uint32_t page = 0; page < places_.size(); ++page) {
    if (const Strip* strip = places_[page].strip.get(); strip != nullptr && !strip->is_running) {
      pages_in[strip].push_back(page);
    }
  }
  const auto waste_of = [&](const Strip* strip) {
    return strip->pages - std::min(strip->pages, pages_in[strip].size());
  };
  std::multimap<double, const Strip*, std::greater<>> by_waste;
  size_t total_waste = 0;
  for (const auto& [strip, pages] : pages_in) {
    by_waste.emplace(static_cast<double>(waste_of(strip)) / static_cast<double>(strip->pages), strip);
    total_waste += waste_of(strip);
  }
  for (const auto& [fraction, strip] : by_waste) {
    if (fraction < 0.5 && total_waste <= places_.size() / 16) break;
    total_waste -= waste_of(strip);
    compact(pages_in[strip], unevaluated);
  }
}

// `pages` are all that lie in one strip.
void KvPool::compact(const std::vector<uint32_t>& pages, Arrays& unevaluated) {
  std::map<size_t, size_t> new_index;
  for (const uint32_t page : pages) new_index.try_emplace(places_[page].index);
  std::vector<Place> kept;
  for (auto& [old, index] : new_index) {
    index = kept.size();
    kept.push_back({places_[pages[0]].strip, old});
  }
  const std::shared_ptr<Strip> shorter = join(kept, kept.size());
  for (const uint32_t page : pages) places_[page] = {shorter, new_index[places_[page].index]};
  unevaluated.insert(unevaluated.end(), shorter->arrays.begin(), shorter->arrays.end());
}

}  // namespace yoke::mlx

#include "engine/cache/disk_cache.h"

#include <algorithm>

#include "base/log.h"
#include "base/wire.h"

namespace yoke {
namespace {

constexpr uint64_t kStepBytes = 32 << 20;      // Read or exported in one Step, unless one block is larger.
constexpr uint64_t kTrickleBytes = 256 << 10;  // Exported for each Step of a busy engine, on average.
constexpr uint64_t kMostUnwrittenBytes = 4 * kStepBytes;

constexpr std::string_view kPrefixExtension = ".kv-prefix";

DiskCache::Block block_named(Store store, const std::string& key) {
  constexpr std::array<const char*, kStores> kExtensions = {".kv-page", ".kv-window", ".kv-state"};
  return {store, key + kExtensions[static_cast<size_t>(store)]};
}

}  // namespace

DiskCache::DiskCache(DiskCacheOptions options, const CacheTraits& traits)
    : options_(std::move(options)), traits_(traits), files_(options_.folder) {
  options_.identity = digest_of({options_.identity});
  load_index();
}

void DiskCache::load_index() {
  const std::vector<CacheFiles::Listed> files = files_.list();
  for (const auto& [name, bytes] : files) bytes_ += index_[name].bytes = bytes;
  for (const auto& [name, bytes] : files) {
    if (!name.ends_with(kPrefixExtension)) continue;
    if (std::optional<Saved> saved = read_prefix(name)) add(*std::move(saved));
  }
  remove_unused_files();
  make_room(0);
}

std::optional<DiskCache::Saved> DiskCache::read_prefix(const std::string& name) const {
  const std::optional<CacheFiles::Parts> parts = files_.read(name);
  if (!parts || parts->size() != 1) return std::nullopt;
  Saved saved{.name = name};
  std::string identity;
  try {
    wire::Reader(parts->front())(identity, saved.tokens, saved.shortest, saved.files);
  } catch (const Error&) {
    return std::nullopt;
  }
  saved.is_own = identity == options_.identity;
  if (!std::ranges::all_of(saved.files, [&](const auto& file) { return index_.contains(file); })) return std::nullopt;
  return saved;
}

std::vector<std::string> DiskCache::page_keys(std::span<const TokenId> tokens) const {
  std::vector<std::string> keys;
  for (size_t first = 0; first < tokens.size(); first += kPageTokens) {
    const auto page = tokens.subspan(first, std::min(kPageTokens, tokens.size() - first));
    keys.push_back(digest_of({keys.empty() ? options_.identity : keys.back(),
                              {reinterpret_cast<const char*>(page.data()), page.size_bytes()}}));
  }
  return keys;
}

std::optional<DiskCache::Restore> DiskCache::find(std::span<const TokenId> tokens, size_t least) {
  Restore restore;
  Saved* best = nullptr;
  for (Saved& saved : prefixes_) {
    const size_t usable = saved.is_own ? saved.usable(common_length(saved.tokens, tokens)) : 0;
    if (usable > restore.position) best = &saved, restore.position = usable;
  }
  if (best == nullptr || restore.position < least) return std::nullopt;

  const std::vector<std::string> keys = page_keys(best->tokens);
  for (const PagePool pool : {PagePool::full, PagePool::window}) {
    const Range entries = traits_.entries_before(pool, restore.position);
    for (size_t i = entries.begin; i < entries.end; ++i) restore.blocks.push_back(block_named(store_of(pool), keys[i]));
  }
  if (traits_.has_recurrent_state) restore.blocks.push_back(block_named(Store::states, keys.back()));
  best->last_used = ++clock_;
  files_.touch(best->name);
  return restore;
}

bool DiskCache::read_some(Restore& restore, SequenceId sequence, PrefixCache& cache) {
  for (uint64_t bytes = 0; !restore.blocks.empty() && bytes < kStepBytes; restore.blocks.pop_front()) {
    const Block& block = restore.blocks.front();
    std::optional<CacheFiles::Parts> parts = files_.read(block.name);
    if (!parts) {  // Perhaps it is still on its way.
      files_.wait();
      parts = files_.read(block.name);
    }
    if (!parts || parts->size() != options_.ranks) {
      log("warning: {} is missing or damaged, so its tokens are recomputed", (options_.folder / block.name).string());
      wanted_.clear();
      forget([&](const Saved& saved) { return std::ranges::count(saved.files, block.name) != 0; });
      return false;
    }
    bytes += CacheFiles::file_bytes(*parts);
    cache.import(sequence, block.store, *std::move(parts));
  }
  return true;
}

std::vector<DiskCache::Located> DiskCache::blocks_of(const CachedPrefix& prefix) const {
  const std::vector<std::string> keys = page_keys(prefix.tokens);
  std::vector<Located> blocks;
  for (size_t pool = 0; pool < kPagePools; ++pool) {
    const PageTable& table = prefix.tables[pool];
    for (size_t entry = table.first; entry < table.end(); ++entry) {
      blocks.push_back({block_named(static_cast<Store>(pool), keys[entry]), table[entry]});
    }
  }
  if (prefix.slot) blocks.push_back({block_named(Store::states, keys.back()), *prefix.slot});
  return blocks;
}

// It starts over each time, since the prefix may have been evicted or outgrown meanwhile.
bool DiskCache::export_some(PrefixCache& cache, bool is_busy) {
  const uint64_t largest_block = std::ranges::max(options_.block_bytes);
  allowance_ = std::min(allowance_ + kTrickleBytes, std::max(largest_block, kStepBytes / 4));
  if (!exporting_.empty()) return false;
  if (is_busy && (allowance_ < largest_block || files_.unwritten_bytes() >= kMostUnwrittenBytes)) return false;

  const auto estimate = [&](const Block& block) { return options_.block_bytes[static_cast<size_t>(block.store)]; };
  // In the order of their making, so that a stream of new ones starves none.
  for (CachedPrefix& prefix : cache.prefixes()) {
    if (!prefix.awaits_disk) continue;
    const std::vector<Located> blocks = blocks_of(prefix);
    uint64_t total = 0;
    for (const Located& block : blocks) total += estimate(block);
    if (std::exchange(is_out_of_room_, false) || total > options_.most_bytes) {
      prefix.awaits_disk = false;
      continue;
    }
    wanted_.clear();
    for (const Located& block : blocks) wanted_.push_back(block.name);
    std::ranges::sort(wanted_);

    files_.wait(kMostUnwrittenBytes);
    uint64_t bytes = 0;
    for (const Located& block : blocks) {
      if (index_.contains(block.name)) continue;
      if (!exporting_.empty() && bytes + estimate(block) > (is_busy ? allowance_ : kStepBytes)) break;
      bytes += estimate(block);
      exporting_.push_back(block.name);
      cache.commands().emplace_back(ExportBlock{block.store, block.index});
    }
    allowance_ -= std::min(allowance_, bytes);
    if (!exporting_.empty()) return true;
    write_prefix(prefix, blocks);
    prefix.awaits_disk = false;
  }
  if (!wanted_.empty()) {
    wanted_.clear();
    remove_unused_files();
  }
  return false;
}

void DiskCache::accept(std::vector<std::string> blocks) {
  const std::vector<std::string> names = std::exchange(exporting_, {});
  if (blocks.size() != names.size() * options_.ranks) {
    fail("a step exported {} blocks; expected {}", blocks.size(), names.size() * options_.ranks);
  }
  for (size_t i = 0; i < names.size() && !is_out_of_room_; ++i) {
    CacheFiles::Parts parts;
    for (size_t rank = 0; rank < options_.ranks; ++rank) parts.push_back(std::move(blocks[rank * names.size() + i]));
    is_out_of_room_ = !write_file(names[i], std::move(parts));
  }
}

void DiskCache::write_prefix(const CachedPrefix& prefix, const std::vector<Located>& blocks) {
  if (std::ranges::any_of(prefixes_, [&](const Saved& other) { return other.is_own && other.covers(prefix); })) return;
  forget([&](const Saved& other) { return other.is_own && prefix.covers(other); });
  Saved saved{prefix};
  for (const Located& block : blocks) saved.files.push_back(block.name);
  std::string record;
  wire::Writer{record}(options_.identity, saved.tokens, saved.shortest, saved.files);
  saved.name = digest_of({record}).append(kPrefixExtension);
  if (write_file(saved.name, {std::move(record)})) add(std::move(saved));
}

bool DiskCache::write_file(const std::string& name, CacheFiles::Parts parts) {
  const uint64_t bytes = CacheFiles::file_bytes(parts);
  if (!make_room(bytes)) return false;
  bytes_ += index_[name].bytes = bytes;
  bytes_written_ += bytes;
  files_.write(name, std::move(parts));
  return true;
}

bool DiskCache::make_room(uint64_t bytes) {
  const auto fits = [&] { return bytes_ + bytes <= options_.most_bytes && prefixes_.size() <= kMostPrefixes; };
  if (!fits()) remove_unused_files();
  while (!fits() && !prefixes_.empty()) {
    std::vector<const Prefix*> all;
    for (const Saved& saved : prefixes_) all.push_back(&saved);
    const Prefix* victim = all[least_valuable(all, clock_)];
    forget([&](const Saved& saved) { return &saved == victim; });
  }
  return fits();
}

void DiskCache::add(Saved saved) {
  saved.last_used = ++clock_;
  ++index_.at(saved.name).users;
  for (const std::string& file : saved.files) ++index_.at(file).users;
  prefixes_.push_back(std::move(saved));
}

void DiskCache::forget(const std::function<bool(const Saved&)>& is_unwanted) {
  prefixes_.remove_if([&](const Saved& saved) {
    if (!is_unwanted(saved)) return false;
    --index_.at(saved.name).users;
    for (const std::string& file : saved.files) --index_.at(file).users;
    return true;
  });
  remove_unused_files();
}

void DiskCache::remove_unused_files() {
  std::erase_if(index_, [&](const auto& entry) {
    const auto& [name, file] = entry;
    if (file.users != 0 || std::ranges::binary_search(wanted_, name)) return false;
    files_.remove(name);
    bytes_ -= file.bytes;
    return true;
  });
}

}  // namespace yoke

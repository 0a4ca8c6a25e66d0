#include "engine/cache/disk_cache.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/wire.h"

namespace yoke {
namespace {

constexpr uint64_t kStepBytes = 32 << 20;              // Read or exported in one Step, unless one block is larger.
constexpr uint64_t kTrickleBytes = 256 << 10;          // Exported for each Step of a busy engine, on average.
constexpr uint64_t kLeastBatchBytes = kStepBytes / 8;  // Listing a long prefix's blocks takes milliseconds.
constexpr uint64_t kMostUnwrittenBytes = 4 * kStepBytes;

constexpr std::string_view kPrefixExtension = ".kv-prefix";

DiskCache::Block block_named(Store store, const std::string& key) {
  constexpr std::array<const char*, kStores> kExtensions = {".kv-page", ".kv-window", ".kv-state"};
  return {store, key + kExtensions[static_cast<size_t>(store)]};
}

}  // namespace

DiskCache::DiskCache(DiskCacheOptions options, const CacheTraits& traits)
    : options_(std::move(options)), traits_(traits), files_(options_.folder) {
  options_.identity = hex_digest({options_.identity});
  load_index();
  std::error_code error;
  const uint64_t room = bytes_ + std::filesystem::space(options_.folder, error).available / 10 * 9;
  if (!error && room < options_.most_bytes) {
    log("warning: the cache in {} is kept under {}, so that it does not fill the disk", options_.folder.string(),
        format_byte_size(room));
    options_.most_bytes = room;
  }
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
    keys.push_back(hex_digest({keys.empty() ? options_.identity : keys.back(),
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
      forget_file(block.name);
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

// A prefix goes in three stages, each once the last is safely on the disk: its blocks, its list of them, and the
// removal of the prefixes that it covers. So neither a kill nor a full disk loses what was saved before. Each call
// starts over, since the prefix may have been evicted or outgrown meanwhile.
bool DiskCache::export_some(PrefixCache& cache, bool is_busy) {
  allowance_ = std::min(allowance_ + kTrickleBytes, std::max(next_bytes_, kLeastBatchBytes));
  const uint64_t unwritten = files_.unwritten_bytes();
  awaits_writer_ = unwritten >= (awaits_writer_ ? 1 : kMostUnwrittenBytes);
  if (!exporting_.empty() || awaits_writer_ || (is_busy && allowance_ < next_bytes_)) return false;
  next_bytes_ = 0;
  for (const std::string& name : files_.take_failures()) {
    forget_file(name);
    is_out_of_room_ = true;
  }

  // In the order of their making, so that a stream of new ones starves none.
  for (CachedPrefix& prefix : cache.prefixes()) {
    if (!prefix.awaits_disk) continue;
    if (std::exchange(is_out_of_room_, false)) {
      prefix.awaits_disk = false;
      continue;
    }
    if (const Saved* cover = find_cover(prefix)) {
      awaits_writer_ = unwritten != 0;
      if (awaits_writer_) return false;
      forget([&](const Saved& other) { return &other != cover && other.is_own && cover->covers(other); });
      prefix.awaits_disk = false;
      continue;
    }
    const std::vector<Located> blocks = blocks_of(prefix);
    uint64_t total = 0;
    for (const Located& block : blocks) total += estimate(block);
    if (total <= options_.most_bytes) {
      if (export_missing(blocks, cache, is_busy)) return !exporting_.empty();
      awaits_writer_ = unwritten != 0 || write_prefix(prefix, blocks);
      if (awaits_writer_) return false;
    }
    prefix.awaits_disk = false;
  }
  is_out_of_room_ = false;
  if (!wanted_.empty()) {
    wanted_.clear();
    remove_unused_files();
  }
  return false;
}

const DiskCache::Saved* DiskCache::find_cover(const Prefix& prefix) const {
  const auto found =
      std::ranges::find_if(prefixes_, [&](const Saved& saved) { return saved.is_own && saved.covers(prefix); });
  return found == prefixes_.end() ? nullptr : &*found;
}

// Asks for as many as one Step may carry, and returns whether any were missing.
bool DiskCache::export_missing(const std::vector<Located>& blocks, PrefixCache& cache, bool is_busy) {
  wanted_.clear();
  for (const Located& block : blocks) wanted_.push_back(block.name);
  std::ranges::sort(wanted_);
  uint64_t bytes = 0;
  for (const Located& block : blocks) {
    if (index_.contains(block.name)) continue;
    if (bytes + estimate(block) > (is_busy ? allowance_ : kStepBytes) && (is_busy || !exporting_.empty())) {
      next_bytes_ = std::max(estimate(block), kLeastBatchBytes);
      break;
    }
    bytes += estimate(block);
    exporting_.push_back(block.name);
    cache.commands().emplace_back(ExportBlock{block.store, block.index});
  }
  allowance_ -= std::min(allowance_, bytes);
  return next_bytes_ != 0 || !exporting_.empty();
}

bool DiskCache::await_writer() {
  constexpr std::chrono::milliseconds kMoment{5};  // A request that arrives meanwhile waits so long.
  if (awaits_writer_) files_.wait(kMoment);
  return awaits_writer_;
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

bool DiskCache::write_prefix(const CachedPrefix& prefix, const std::vector<Located>& blocks) {
  Saved saved{prefix};
  for (const Located& block : blocks) saved.files.push_back(block.name);
  std::string record;
  wire::Writer{record}(options_.identity, saved.tokens, saved.shortest, saved.files);
  saved.name = hex_digest({record}).append(kPrefixExtension);
  if (!write_file(saved.name, {std::move(record)})) return false;
  add(std::move(saved));
  return true;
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

void DiskCache::forget_file(const std::string& name) {
  wanted_.clear();
  forget([&](const Saved& saved) { return saved.name == name || std::ranges::count(saved.files, name) != 0; });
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

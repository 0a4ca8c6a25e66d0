#pragma once

#include <list>
#include <map>

#include "engine/cache/cache_files.h"
#include "engine/cache/prefix_cache.h"

namespace yoke {

struct DiskCacheOptions {
  std::filesystem::path folder;
  uint64_t most_bytes = 0;
  std::string identity;  // Of all that decides a block's bytes, other than the tokens.
  size_t ranks = 1;
  std::array<uint64_t, kStores> block_bytes{};  // Roughly, over all ranks.
};

// Prefixes that outlive the process. Each block is a file, named by a digest of the identity and of the tokens up to
// its end, so that a growing conversation writes only its new blocks. A prefix is a file that lists its tokens and its
// blocks, written after them. Those of other identities are never used, but share the size limit.
class DiskCache {
 public:
  struct Block {
    Store store;
    std::string name;
  };
  // What a sequence must read to resume at `position`.
  struct Restore {
    size_t position = 0;
    std::deque<Block> blocks;  // The full pages come first.
  };

  DiskCache(DiskCacheOptions options, const CacheTraits& traits);

  uint64_t bytes() const { return bytes_; }
  uint64_t bytes_written() const { return bytes_written_; }

  // Nothing unless the disk has at least `least` of the tokens.
  std::optional<Restore> find(std::span<const TokenId> tokens, size_t least);
  // Reads the next few blocks into the sequence. If one is damaged, returns false and forgets all that needs it.
  bool read_some(Restore& restore, SequenceId sequence, PrefixCache& cache);

  // Asks the next Step for some of the blocks that await the disk, and returns whether it did. While the engine is
  // busy that is a trickle. It never waits for the disk.
  bool export_some(PrefixCache& cache, bool is_busy);
  // The blocks of that Step.
  void accept(std::vector<std::string> blocks);
  // If export_some() was held up by the disk, waits a moment and returns true.
  bool await_writer();
  void flush() { files_.wait(); }

 private:
  struct Saved : Prefix {
    std::string name;
    bool is_own = true;
    std::vector<std::string> files;  // Of its blocks.
  };
  struct File {
    uint64_t bytes = 0;
    size_t users = 0;
  };
  struct Located : Block {
    uint32_t index;
  };

  void load_index();
  std::optional<Saved> read_prefix(const std::string& name) const;
  std::vector<std::string> page_keys(std::span<const TokenId> tokens) const;
  std::vector<Located> blocks_of(const CachedPrefix& prefix) const;
  uint64_t estimate(const Block& block) const { return options_.block_bytes[static_cast<size_t>(block.store)]; }
  const Saved* find_cover(const Prefix& prefix) const;
  bool export_missing(const std::vector<Located>& blocks, PrefixCache& cache, bool is_busy);
  bool write_prefix(const CachedPrefix& prefix, const std::vector<Located>& blocks);
  bool write_file(const std::string& name, CacheFiles::Parts parts);
  bool make_room(uint64_t bytes);
  void add(Saved saved);
  void forget(const std::function<bool(const Saved&)>& is_unwanted);
  void forget_file(const std::string& name);
  void remove_unused_files();

  DiskCacheOptions options_;
  CacheTraits traits_;
  CacheFiles files_;
  std::list<Saved> prefixes_;
  std::map<std::string, File> index_;
  uint64_t bytes_ = 0, bytes_written_ = 0, clock_ = 0;

  std::vector<std::string> wanted_;     // The files of the prefix being written, sorted.
  std::vector<std::string> exporting_;  // Those of them that a Step in flight will bring.
  uint64_t allowance_ = 0;              // Bytes that a busy engine may export.
  uint64_t next_bytes_ = 0;             // What the allowance must reach before it does.
  bool awaits_writer_ = false;          // Nothing is done until every change to the files is made.
  bool is_out_of_room_ = false;         // For the prefix being written.
};

}  // namespace yoke

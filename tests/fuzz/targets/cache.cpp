// A file of the cache folder. The first byte says which, and whether the file is given a true checksum.
#include "base/wire.h"
#include "engine/cache/disk_cache.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

enum Setting : uint8_t { kIsBlock = 1, kLacksChecksum = 2, kHasWindow = 4, kHasState = 8, kIsCramped = 16 };

constexpr size_t kRanks = 2, kTokens = kPageTokens + 6;

std::string to_wire(const auto&... values) {
  std::string bytes;
  wire::Writer{bytes}(values...);
  return bytes;
}

// What a server would have left after one prompt, written here from the description of the format.
struct SavedPrompt {
  std::vector<TokenId> tokens = std::vector<TokenId>(kTokens, 7);
  std::vector<std::string> block_names;
  std::string prefix_name = std::string(64, '0') + ".kv-prefix", prefix,
              block = to_wire(CacheFiles::Parts(kRanks, "kv"));

  SavedPrompt() {
    const std::string identity = hex_digest({"model"});
    const std::string_view bytes(reinterpret_cast<const char*>(tokens.data()), kTokens * sizeof(TokenId));
    const std::string first = hex_digest({identity, bytes.substr(0, kPageTokens * sizeof(TokenId))});
    const std::string last = hex_digest({first, bytes.substr(kPageTokens * sizeof(TokenId))});
    block_names = {first + ".kv-page", last + ".kv-page", last + ".kv-window", last + ".kv-state"};
    prefix = to_wire(CacheFiles::Parts{to_wire(identity, tokens, size_t{0}, block_names)});
  }
};

std::string with_checksum(const std::string& name, std::string_view body) {
  return ("yokekv\x01\x00"s + hex_digest({name, body})).append(body);
}

// Returns whether every block could be read.
bool restore(DiskCache& disk, const CacheTraits& traits, std::span<const TokenId> tokens) {
  std::optional<DiskCache::Restore> found = disk.find(tokens, 1);
  if (!found) return false;
  check(found->position <= tokens.size(), "a prompt resumes within itself");
  const StepLimits limits{.tokens = 1, .sequences = 1, .context = 2 * kPageTokens, .pages = {2, 2}};
  PrefixCache cache(limits, traits);
  cache.start_import(0, {}, found->position);
  if (!disk.read_some(*found, 0, cache)) return false;
  check(accepts([&] { limits.check({cache.commands(), {}}); }), "the ranks can take the commands");
  for (const CacheCommand& command : cache.commands()) {
    const auto* import = std::get_if<ImportBlock>(&command);
    check(import == nullptr || import->parts.size() == kRanks, "a block has a part for each rank");
  }
  return true;
}

}  // namespace

void exercise(std::string_view input) {
  static const SavedPrompt kSaved;
  if (input.empty()) return;
  const auto has = [&](Setting setting) { return (input[0] & setting) != 0; };
  const fs::path folder = scratch_folder() / "cache", bystander = scratch_folder() / "bystander";
  const auto put = [&](const std::string& name, std::string_view body) {
    write_file(folder / name, with_checksum(name, body));
  };
  fs::create_directories(folder);
  write_file(bystander, "");
  put(kSaved.prefix_name, kSaved.prefix);
  for (const std::string& name : kSaved.block_names) put(name, kSaved.block);
  const std::string& changed = has(kIsBlock) ? kSaved.block_names[0] : kSaved.prefix_name;
  has(kLacksChecksum) ? write_file(folder / changed, input.substr(1)) : put(changed, input.substr(1));

  const CacheTraits traits{.window = has(kHasWindow) ? size_t{4} : 0, .has_recurrent_state = has(kHasState)};
  const uint64_t most_bytes = has(kIsCramped) ? 1000 : 1 << 20;
  DiskCache disk({.folder = folder, .most_bytes = most_bytes, .identity = "model", .ranks = kRanks}, traits);
  const bool is_restored = restore(disk, traits, kSaved.tokens);
  disk.flush();
  uint64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder)) bytes += entry.file_size();
  check(bytes == disk.bytes() && bytes <= most_bytes, "the folder's size is known, and within its limit");
  check(fs::exists(bystander), "nothing outside the folder is removed");
  if (!is_restored) fail("the prompt is computed again");
}

std::vector<std::string> seeds() {
  const SavedPrompt saved;
  return {'\0' + saved.prefix, char{kHasWindow | kHasState} + saved.prefix, char{kIsBlock} + saved.block,
          char{kIsBlock | kLacksChecksum} + with_checksum(saved.block_names[0], saved.block)};
}

std::vector<std::string> dictionary() {
  std::vector<std::string> words = SavedPrompt().block_names;
  words.insert(words.end(),
               {"yokekv", ".kv-prefix", "lock", to_wire("../bystander"s), to_wire(SavedPrompt().prefix_name)});
  return words;
}

}  // namespace yoke::fuzz

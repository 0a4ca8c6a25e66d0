#include "checkpoint/hub/needed_files.h"

#include <array>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/hub/names.h"

namespace yoke::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kSingleFile = "model.safetensors";
constexpr std::array kTokenizerFiles = {"tokenizer.json", "tokenizer_config.json"};
constexpr std::array kOptionalFiles = {"generation_config.json", "special_tokens_map.json", "chat_template.jinja",
                                       "chat_template.json", "hf_quant_config.json"};

std::vector<std::string> shards_named_by(const fs::path& index_path) {
  const SortedJson index = parse_sorted_json(read_text_file(index_path), index_path.string());
  const auto weights = index.find("weight_map");
  if (weights == index.end() || !weights->is_object() || weights->empty()) {
    fail("{} has no weight_map; expected one that names the file of each tensor", index_path.string());
  }
  std::set<std::string> shards;
  for (const SortedJson& shard : *weights) {
    if (!shard.is_string() || !stays_inside(shard.get_ref<const std::string&>())) {
      fail("{} names the shard {}; expected a path inside the model's folder", index_path.string(),
           shard.dump().substr(0, 200));
    }
    shards.insert(shard.get_ref<const std::string&>());
  }
  return {shards.begin(), shards.end()};
}

[[noreturn]] void fail_without_safetensors(const Listing& listing, std::string_view repository) {
  std::string found;
  for (const auto& [path, file] : listing) {
    for (const char* extension : {".safetensors", ".gguf", ".bin", ".pth", ".pt", ".onnx"}) {
      if (found.empty() && path.ends_with(extension)) found = fmt::format(" (it has {:?})", path);
    }
  }
  fail("{} has neither {} nor {}{}; choose a repository with safetensors weights in the layout of transformers",
       repository, kSingleFile, kIndex, found);
}

// Sorts the files of one snapshot into those that are there, missing, uncertain, or not part of the commit.
class Inspection {
 public:
  Inspection(const RepositoryCache& cache, std::string_view commit)
      : cache_(cache), commit_(commit), snapshot_(cache.snapshot(commit)), listing_(cache.read_listing(commit)) {}

  SnapshotState run(ModelFiles files) {
    require(kConfig);
    for (const char* path : kTokenizerFiles) {
      if (!commit_lacks(path)) require(path);
    }
    for (const char* path : kOptionalFiles) {
      if (!commit_lacks(path) && !has(path)) (listing_ ? state_.missing : state_.uncertain).emplace_back(path);
    }
    if (files == ModelFiles::everything) require_weights();
    return state_;
  }

 private:
  bool has(std::string_view path) const {
    std::error_code ignored;
    if (!listing_) return fs::is_regular_file(snapshot_ / path, ignored);
    const auto listed = listing_->find(path);
    return listed != listing_->end() && has_size(snapshot_ / path, listed->second.size);
  }

  bool commit_lacks(std::string_view path) const {
    return listing_ ? !listing_->contains(path) : cache_.is_marked_absent(commit_, path);
  }

  void require(std::string_view path) {
    if (!has(path)) state_.missing.emplace_back(path);
  }

  void require_weights() {
    if (!has(kIndex)) return require(listing_ && listing_->contains(kIndex) ? kIndex : kSingleFile);
    try {
      for (const std::string& shard : shards_named_by(snapshot_ / kIndex)) require(shard);
    } catch (const Error&) {
      state_.missing.push_back(fmt::format("a valid {}", kIndex));
    }
  }

  const RepositoryCache& cache_;
  std::string_view commit_;
  fs::path snapshot_;
  std::optional<Listing> listing_;
  SnapshotState state_;
};

}  // namespace

std::vector<std::string> description_files(const Listing& listing, ModelFiles files, std::string_view repository) {
  std::vector<std::string> paths = {kConfig};
  paths.insert(paths.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  paths.insert(paths.end(), kOptionalFiles.begin(), kOptionalFiles.end());
  if (files == ModelFiles::everything) {
    if (!listing.contains(kIndex) && !listing.contains(kSingleFile)) fail_without_safetensors(listing, repository);
    paths.emplace_back(kIndex);
  }
  if (!listing.contains(kConfig)) {
    fail("{} has no {}; choose a repository that holds a whole model in the layout of transformers", repository,
         kConfig);
  }
  std::erase_if(paths, [&](const std::string& path) { return !listing.contains(path); });
  return paths;
}

std::vector<std::string> weight_files(const Listing& listing, const fs::path& snapshot, std::string_view repository) {
  if (!listing.contains(kIndex)) return {kSingleFile};
  std::vector<std::string> shards = shards_named_by(snapshot / kIndex);
  for (const std::string& shard : shards) {
    if (listing.contains(shard)) continue;
    fail("{} names the shard {}, which {} does not have; the upload is incomplete, so choose another revision", kIndex,
         shard, repository);
  }
  return shards;
}

SnapshotState inspect_snapshot(const RepositoryCache& cache, std::string_view commit, ModelFiles files) {
  return Inspection(cache, commit).run(files);
}

}  // namespace yoke::hub

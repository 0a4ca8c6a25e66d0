// Which files of a repository make up a model, and whether a cached snapshot has them all.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/repository_cache.h"

namespace yoke::hub {

// The configs, tokenizer and templates among the listed files; for `everything`, also the index of the shards.
// Refuses a repository that has no config, or no weights when they are wanted.
std::vector<std::string> description_files(const Listing& listing, ModelFiles files, std::string_view repository);

// The safetensors files. `snapshot` must already hold the index, if one is listed.
std::vector<std::string> weight_files(const Listing& listing, const std::filesystem::path& snapshot,
                                      std::string_view repository);

struct SnapshotState {
  std::vector<std::string> missing;
  // Optional files that are not there, where no listing says whether the commit has them. Programs that fetch files
  // one by one leave such snapshots.
  std::vector<std::string> uncertain;

  bool is_usable() const { return missing.empty(); }
};

SnapshotState inspect_snapshot(const RepositoryCache& cache, std::string_view commit, ModelFiles files);

}  // namespace yoke::hub

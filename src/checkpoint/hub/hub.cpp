#include "checkpoint/hub/hub.h"

#include <fmt/ranges.h>

#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/needed_files.h"

namespace yoke {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr int kListingAttempts = 3;

// Brings one model into the cache, or finds it there.
class Fetch {
 public:
  Fetch(const ModelId& id, ModelFiles files, const HubOptions& options)
      : id_(id),
        files_(files),
        options_(options),
        cache_(options.cache_folder, id.repository),
        cached_commit_(cache_.read_commit(id.revision)),
        cached_(cached_commit_ ? inspect_snapshot(cache_, *cached_commit_, files) : SnapshotState()) {}

  fs::path run() const {
    if (options_.offline) {
      if (!is_cached()) fail("HF_HUB_OFFLINE is set, and {}; unset it to download the model", describe_gap());
      return cached_snapshot();
    }
    try {
      return update();
    } catch (const NetworkError& error) {
      if (is_cached()) return fall_back(error);
      fail("{}, and {}; check the network, HTTPS_PROXY and HF_ENDPOINT", error.what(), describe_gap());
    } catch (const Error& error) {
      if (is_cached()) return fall_back(error);
      throw;
    } catch (const fs::filesystem_error& error) {
      if (is_cached()) return fall_back(error);
      fail("cannot write the cache at {}: {}; set HF_HUB_CACHE to a folder that you can write", error.path1().string(),
           error.code().message());
    }
  }

 private:
  bool is_cached() const { return cached_commit_ && cached_.is_usable(); }

  fs::path update() const {
    const int attempts =
        is_cached() ? 1 : kListingAttempts;  // With a copy at hand, a poor network is not worth a wait.
    const RemoteRepository remote(id_, options_);
    const std::string commit = remote.find_commit(attempts);
    std::optional<Listing> listing = cache_.read_listing(commit);
    if (!listing) {
      listing = remote.list_files(commit, attempts);
      // The listing goes first, since it is what shows an interrupted snapshot to be partial.
      cache_.create();
      fs::create_directories(cache_.snapshot(commit));
      cache_.write_listing(commit, *listing);
    }
    if (!cached_commit_) cache_.write_commit(id_.revision, commit);

    const Transfer transfer{remote, cache_, id_.repository, commit, std::move(*listing)};
    fs::path snapshot = cache_.snapshot(commit);
    download_files(transfer, description_files(transfer.listing, files_, id_.repository), "description");
    if (files_ == ModelFiles::everything) {
      download_files(transfer, weight_files(transfer.listing, snapshot, id_.repository), "weights");
    }
    // The revision keeps naming an older commit until the new one can replace it offline, weights and all.
    if (cached_commit_ && cached_commit_ != commit && (has_weights(commit) || !has_weights(*cached_commit_))) {
      cache_.write_commit(id_.revision, commit);
    }
    return snapshot;
  }

  bool has_weights(std::string_view commit) const {
    return inspect_snapshot(cache_, commit, ModelFiles::everything).is_usable();
  }

  fs::path fall_back(const std::exception& cause) const {
    log("Using the cached copy of {}: {}", id_.repository, cause.what());
    return cached_snapshot();
  }

  fs::path cached_snapshot() const {
    if (!cached_.uncertain.empty()) {
      log("The cached copy of {} has no {}; only the hub can tell whether it should", id_.repository,
          fmt::join(cached_.uncertain, ", "));
    }
    return cache_.snapshot(*cached_commit_);
  }

  std::string describe_gap() const {
    std::error_code ignored;
    if (!cached_commit_ || !fs::exists(cache_.snapshot(*cached_commit_), ignored)) {
      return fmt::format("'{}{}' is neither a local folder nor in the cache at {}", id_.repository,
                         id_.revision == "main" ? "" : '@' + id_.revision, options_.cache_folder.string());
    }
    const size_t others = cached_.missing.size() - 1;
    return fmt::format("the cached copy of {} is incomplete: it lacks {}{}", id_.repository, cached_.missing.front(),
                       others == 0 ? "" : fmt::format(" and {} more", others));
  }

  const ModelId& id_;
  ModelFiles files_;
  const HubOptions& options_;
  RepositoryCache cache_;
  std::optional<std::string> cached_commit_;  // What the revision named when it was last looked up.
  SnapshotState cached_;
};

}  // namespace
}  // namespace hub

std::filesystem::path fetch_model(std::string_view model, ModelFiles files, const HubOptions& options) {
  std::error_code error;
  const std::filesystem::file_status local = std::filesystem::status(model, error);
  if (is_directory(local)) return model;
  if (exists(local)) fail("'{}' is a file; name the folder that holds config.json and the safetensors weights", model);
  const std::optional<hub::ModelId> id = hub::parse_model_id(model);
  if (!id) {
    fail("cannot open the folder '{}': {}; name a checkpoint folder, or a hub id written org/name or org/name@revision",
         model, error.message());
  }
  if (options.cache_folder.empty()) fail<UsageError>("HubOptions::cache_folder is empty; expected a folder");
  return hub::Fetch(*id, files, options).run();
}

}  // namespace yoke

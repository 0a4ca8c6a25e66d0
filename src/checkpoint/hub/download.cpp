#include "checkpoint/hub/download.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/progress.h"
#include "checkpoint/hub/partial_blob.h"

namespace yoke::hub {
namespace {

namespace fs = std::filesystem;

// A try that gets further than any before it starts the first count afresh, so a large file survives a poor line.
constexpr int kMaxFailuresInARow = 5, kMaxFailures = 100;

// The download of one blob. The caller holds its lock.
class BlobDownload {
 public:
  BlobDownload(const Transfer& transfer, const std::string& path, ProgressBar& progress)
      : transfer_(transfer),
        path_(path),
        file_(transfer.listing.at(path)),
        progress_(progress),
        progress_before_(progress.done()),
        blob_(transfer.cache.partial_blob(file_), file_) {}

  void run() {
    const bool resumed = blob_.size() > 0;
    std::string digest = complete();
    if (digest != file_.hash() && resumed) {
      progress_.note(fmt::format("The part of {} from an earlier run is damaged; starting over", path_));
      blob_.restart();
      digest = complete();
    }
    if (digest != file_.hash()) fail_damaged(fmt::format("has the hash {}; expected {}", digest, file_.hash()));
    blob_.move_to(transfer_.cache.blob(file_));
  }

 private:
  // Fetches the bytes that are missing, and returns the digest of the whole.
  std::string complete() {
    uint64_t furthest = blob_.size();
    for (int failures = 0, in_a_row = 0; blob_.size() < file_.size;) {
      try {
        transfer_.remote.get_file(transfer_.commit, path_, blob_.size(),
                                  [this](const Response& response) { receive(response); });
      } catch (const NetworkError& error) {
        in_a_row = blob_.size() > furthest ? 1 : in_a_row + 1;
        furthest = std::max(furthest, blob_.size());
        if (++failures == kMaxFailures || in_a_row == kMaxFailuresInARow) {
          fail("gave up on {} of {} at {} of {}, after {} tries: {}; run again to resume", path_, transfer_.repository,
               format_byte_size(blob_.size()), format_byte_size(file_.size), failures, error.what());
        }
        progress_.note(fmt::format("Trying {} again: {}", path_, error.what()));
        pause_after_failures(in_a_row);
      }
    }
    return blob_.finish_digest();
  }

  void receive(const Response& response) {
    if (response.status == 200) {
      blob_.restart();
    } else if (!response.header("Content-Range").starts_with(fmt::format("bytes {}-", blob_.size()))) {
      blob_.restart();
      fail<NetworkError>("{} did not resume at the byte asked for", response.url.origin());
    }
    progress_.jump_to(progress_before_ + blob_.size());
    std::vector<char> buffer(1 << 18);
    while (const size_t count = response.read(buffer)) {
      if (count > file_.size - blob_.size()) fail_damaged(fmt::format("runs past its {} listed bytes", file_.size));
      blob_.append({buffer.data(), count});
      progress_.advance(count);
    }
    if (blob_.size() < file_.size) {
      fail<NetworkError>("{} sent only {} of {} bytes", response.url.origin(), blob_.size(), file_.size);
    }
  }

  [[noreturn]] void fail_damaged(std::string_view fault) const {
    fs::remove(transfer_.cache.partial_blob(file_));
    fail("the download of {} from {} {}. It was discarded; try again, and check any proxy or mirror", path_,
         transfer_.repository, fault);
  }

  const Transfer& transfer_;
  const std::string& path_;
  const RemoteFile& file_;
  ProgressBar& progress_;
  uint64_t progress_before_;
  PartialBlob blob_;
};

uint64_t bytes_to_fetch(const RepositoryCache& cache, const RemoteFile& file) {
  if (has_size(cache.blob(file), file.size)) return 0;
  std::error_code error;
  const uint64_t present = fs::file_size(cache.partial_blob(file), error);
  return error || present > file.size ? file.size : file.size - present;
}

void require_room(const Transfer& transfer, uint64_t bytes) {
  std::error_code error;
  const fs::space_info disk = fs::space(transfer.cache.folder(), error);
  if (error || disk.capacity == 0 || disk.available >= bytes) return;  // Some network file systems report no size.
  fail("{} needs {} more, but the disk of {} has only {} free; make room or set HF_HUB_CACHE to another disk",
       transfer.repository, format_byte_size(bytes), transfer.cache.folder().string(),
       format_byte_size(disk.available));
}

}  // namespace

void download_files(const Transfer& transfer, const std::vector<std::string>& paths, const std::string& label) {
  const RepositoryCache& cache = transfer.cache;
  const fs::path snapshot = cache.snapshot(transfer.commit);
  std::vector<std::string> missing;
  uint64_t total = 0, to_fetch = 0;
  for (const std::string& path : paths) {
    const RemoteFile& file = transfer.listing.at(path);
    if (has_size(snapshot / path, file.size)) continue;
    if (fs::exists(snapshot / path)) log("The cached {} does not have its {} bytes; replacing it", path, file.size);
    missing.push_back(path);
    total += file.size;
    to_fetch += bytes_to_fetch(cache, file);
  }
  if (missing.empty()) return;
  cache.create();
  require_room(transfer, to_fetch);
  if (to_fetch > 0) log("Downloading the {} of {} ({})", label, transfer.repository, format_byte_size(to_fetch));

  ProgressBar progress(label, total);
  for (const std::string& path : missing) {
    const RemoteFile& file = transfer.listing.at(path);
    const uint64_t progress_after = progress.done() + file.size;
    const Descriptor lock =
        cache.lock(file, [&] { progress.note(fmt::format("Waiting for another process that downloads {}", path)); });
    if (!has_size(snapshot / path, file.size) && !has_size(cache.blob(file), file.size)) {
      BlobDownload(transfer, path, progress).run();
    }
    cache.link(transfer.commit, path, file);
    progress.jump_to(progress_after);
  }
}

}  // namespace yoke::hub

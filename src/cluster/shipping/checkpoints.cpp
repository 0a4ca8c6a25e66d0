#include "cluster/shipping/checkpoints.h"

#include <sys/stat.h>

#include <chrono>
#include <set>
#include <thread>

#include "base/platform.h"
#include "base/version.h"
#include "checkpoint/safetensors.h"

namespace yoke::shipping {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

Digest likeness_of(const SafetensorsFolder& files) {
  constexpr size_t kSampledTensors = 64;
  constexpr uint64_t kSampleBytes = 256;
  const size_t stride = divide_up(files.tensors().size(), kSampledTensors);
  std::string text;
  size_t index = 0;
  for (const auto& [name, tensor] : files.tensors()) {
    std::string sample(index++ % stride == 0 ? std::min(tensor.bytes, kSampleBytes) : 0, '\0');
    tensor.file->read(tensor.offset + (tensor.bytes - sample.size()) / 2, std::as_writable_bytes(std::span(sample)));
    text += to_wire(name, tensor.dtype, tensor.shape, sample);
  }
  return sha256(text);
}

// File systems note times coarsely, so a file that was just written can be written again without its time changing.
void wait_until_past(const timespec& changed) {
  const std::chrono::nanoseconds tick = changed.tv_nsec == 0 ? 2s : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed.tv_sec * 1s - changed.tv_nsec * 1ns;
  if (age < tick) std::this_thread::sleep_for(tick);
}

std::string state_of(const std::set<fs::path>& paths) {
  std::string state;
  for (const fs::path& path : paths) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) continue;
    const auto [modified, changed] = times_of(status);
    wait_until_past(changed);
    state += to_wire(path.filename().string(), status.st_ino, status.st_size, modified.tv_sec, modified.tv_nsec,
                     changed.tv_sec, changed.tv_nsec);
  }
  return state;
}

std::vector<fs::path> folders_in(const fs::path& parent) {
  std::vector<fs::path> folders;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->is_directory(ignored)) folders.push_back(entry->path());
  }
  return folders;
}

std::vector<fs::path> places_to_look(std::span<const fs::path> folders) {
  std::vector<fs::path> places(folders.begin(), folders.end());
  for (const fs::path& folder : folders) std::ranges::move(folders_in(folder), std::back_inserter(places));
  for (const fs::path& repository : folders_in(HubOptions::from_environment().cache_folder)) {
    std::ranges::move(folders_in(repository / "snapshots"), std::back_inserter(places));
  }
  return places;
}

}  // namespace

OpenCheckpoint open_checkpoint(const ModelSource& model) {
  const fs::path folder = model.folder;
  const SafetensorsFolder files(folder);
  std::set<fs::path> paths = {folder / "model.safetensors.index.json", folder / "hf_quant_config.json"};
  for (const auto& [name, tensor] : files.tensors()) paths.insert(tensor.file->path());

  const std::string state = state_of(paths);
  OpenCheckpoint checkpoint{model.open_original_weights(), likeness_of(files),
                            digest_of(std::string(version()), model.config_text, state)};
  if (state_of(paths) != state) fail("the checkpoint in {} is being written; wait until that ends", model.folder);
  if (model.has_draft()) checkpoint.stamp = digest_of(checkpoint.stamp, open_checkpoint(model.draft()).stamp);
  return checkpoint;
}

std::shared_ptr<const WeightSource> find_local_copy(ModelSource model, const Digest& likeness,
                                                    std::span<const fs::path> folders) {
  model.set_draft({});  // That always comes from the head.
  for (const fs::path& place : places_to_look(folders)) {
    try {
      if (read_text_file(place / "config.json") != model.config_text) continue;
      if (likeness_of(SafetensorsFolder(place)) != likeness) continue;
      model.folder = place.string();
      return model.with_quantization(model.open_original_weights());
    } catch (const Error&) {
      continue;  // Not a checkpoint, or one that is partly downloaded.
    }
  }
  return nullptr;
}

}  // namespace yoke::shipping

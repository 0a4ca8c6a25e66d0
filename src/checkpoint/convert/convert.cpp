#include "checkpoint/convert/convert.h"

#include <array>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/version.h"
#include "checkpoint/convert/export_config.h"
#include "checkpoint/convert/weight_writer.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;

constexpr std::array kCopiedFiles = {"tokenizer.json",
                                     "tokenizer_config.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "vocab.json",
                                     "merges.txt",
                                     "tokenizer.model",
                                     "tekken.json",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "generation_config.json",
                                     "preprocessor_config.json",
                                     "processor_config.json",
                                     "video_preprocessor_config.json",
                                     "LICENSE",
                                     "LICENSE.txt",
                                     "LICENSE.md",
                                     "NOTICE"};

// Removes the files that were added to it, and the folder if it was new, unless keep() is reached.
class OutputFolder {
 public:
  explicit OutputFolder(fs::path path) : path_(std::move(path)) {
    require_new_folder(path_);
    std::error_code error;
    if (fs::create_directories(path_, error)) made_.push_back(path_);
    if (error) fail("cannot create {}: {}", path_.string(), error.message());
  }
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder() {
    std::error_code ignored;
    for (auto path = made_.rbegin(); path != made_.rend(); ++path) fs::remove(*path, ignored);
  }

  void require_room(uint64_t bytes) const {
    std::error_code error;
    const uint64_t available = fs::space(path_, error).available;
    if (error || available >= bytes) return;
    fail("the checkpoint needs {}, but {} has {} free; choose another --output", format_byte_size(bytes),
         path_.string(), format_byte_size(available));
  }

  fs::path add(const std::string& name) {
    std::error_code ignored;
    if (fs::exists(path_ / name, ignored))
      fail("something else is writing to {}; choose another --output", path_.string());
    return made_.emplace_back(path_ / name);
  }

  void add_text(const std::string& name, std::string_view text) {
    OutputFile file(add(name));
    file.write(text);
    file.commit();
  }

  void keep() { made_.clear(); }

 private:
  fs::path path_;
  std::vector<fs::path> made_;
};

// A weight that is larger than the limit has a shard to itself.
std::vector<std::span<const ExportedWeight>> cut_into_shards(std::span<const ExportedWeight> weights, uint64_t limit) {
  std::vector<std::span<const ExportedWeight>> shards;
  while (!weights.empty()) {
    size_t count = 1;
    for (uint64_t bytes = weights[0].bytes(); count < weights.size(); ++count) {
      if ((bytes += weights[count].bytes()) > limit) break;
    }
    shards.push_back(weights.first(count));
    weights = weights.subspan(count);
  }
  return shards;
}

}  // namespace

void require_new_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) && !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored))) {
    fail("{} already exists, and yoke overwrites nothing; remove it or choose another --output", folder.string());
  }
}

ConvertResult convert_checkpoint(const ModelSource& source, std::span<const WeightSpec> weights,
                                 const ConvertOptions& options) {
  const SafetensorsFolder files(source.folder);
  const ExportPlan plan = plan_export(source, files, weights, options);
  const std::string config_text = export_config(source, plan.weights, options.format);
  const auto shards = cut_into_shards(plan.weights, options.shard_bytes);
  ConvertResult result{shards.size()};
  for (const ExportedWeight& weight : plan.weights) {
    result.tensor_bytes += weight.bytes();
    if (weight.copied == nullptr && !weight.format.is_plain()) result.formats.insert(weight.format.name());
  }

  OutputFolder folder(options.output);
  folder.require_room(result.tensor_bytes);
  for (const std::string& note : plan.notes) log_line(note);
  // Some readers take "mlx" to mean that mlx-lm has renamed tensors and shifted norms, which is so only if the source
  // says it.
  const std::map<std::string, std::string> metadata = {{"format", files.is_from_mlx() ? "mlx" : "pt"},
                                                       {"yoke_version", std::string(version())}};
  SortedJson index = {{"metadata", {{"total_size", result.tensor_bytes}}}};
  WeightWriter writer(result.tensor_bytes, options.interrupted);
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1 ? "model.safetensors"
                                                : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    std::vector<TensorEntry> tensors;
    for (const ExportedWeight& weight : shards[i]) std::ranges::move(weight.tensors(), std::back_inserter(tensors));
    for (const TensorEntry& tensor : tensors) index["weight_map"][tensor.name] = name;
    const ShardWriter shard(folder.add(name), std::move(tensors), metadata);
    for (const ExportedWeight& weight : shards[i]) writer.write(weight, shard);
    shard.finish();
  }
  for (const char* name : kCopiedFiles) {
    std::error_code ignored;
    if (fs::is_regular_file(files.folder() / name, ignored)) folder.add_text(name, read_file(files.folder() / name));
  }
  folder.add_text("model.safetensors.index.json", index.dump(2) + "\n");
  folder.add_text("config.json", config_text);
  folder.keep();
  return result;
}

}  // namespace yoke

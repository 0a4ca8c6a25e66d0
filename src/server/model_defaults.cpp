#include "server/model_defaults.h"

#include <filesystem>

#include "base/file.h"

namespace yoke::server {
namespace {

namespace fs = std::filesystem;

// Never a whole path, which clients have no need to see.
std::string name_of(const ModelSource& source) {
  if (source.folder.empty()) {
    const fs::path config = source.config_name;
    return (config.extension() == ".json" ? config.stem() : config.filename()).string();
  }
  const fs::path folder = fs::canonical(source.folder);
  // The hub's cache keeps OWNER/NAME in models--OWNER--NAME/snapshots/COMMIT.
  constexpr std::string_view kPrefix = "models--";
  std::string name = folder.parent_path().parent_path().filename().string();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kPrefix)) return folder.filename().string();
  name.erase(0, kPrefix.size());
  const size_t dashes = name.find("--");
  return dashes == std::string::npos ? name : name.replace(dashes, 2, "/");
}

Sampling recommended_sampling(const ModelSource& source) {
  const fs::path path = fs::path(source.folder) / "generation_config.json";
  if (source.folder.empty() || !fs::exists(path)) return {};
  const Config config = Config::parse(read_text_file(path), path.string());
  const auto number = [&](std::string_view key, double fallback) {
    return static_cast<float>(config.number(key, fallback));
  };
  return {.repetition_penalty = number("repetition_penalty", 1),
          .temperature = config.flag("do_sample", config.has("temperature")) ? number("temperature", 1) : 0,
          .top_k = number("top_k", 0) > 0 ? static_cast<uint32_t>(config.count("top_k")) : 0,
          .top_p = number("top_p", 1),
          .min_p = number("min_p", 0)};
}

}  // namespace

Defaults model_defaults(const ModelSource& source, const ModelText& text) {
  return {.model_name = name_of(source), .sampling = recommended_sampling(source), .stop_tokens = text.stop_tokens()};
}

}  // namespace yoke::server

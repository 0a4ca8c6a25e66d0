// Downloads from a Hugging Face hub into the cache that huggingface_hub uses, so that either finds the other's files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace yoke {

struct HubOptions {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache_folder;  // Holds the models--ORG--NAME folders.
  std::string token;
  bool offline = false;

  // Follows HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_TOKEN and HF_HUB_OFFLINE as huggingface_hub does.
  static HubOptions from_environment();
};

enum class ModelFiles {
  description,  // Configs, tokenizer and chat template.
  everything,   // Also the safetensors weights.
};

// The folder that holds the files of `model`: a local folder as it is, or else the cached snapshot of a hub id
// ("org/name", or "org/name@revision"), downloaded first where needed.
std::filesystem::path fetch_model(std::string_view model, ModelFiles files,
                                  const HubOptions& options = HubOptions::from_environment());

}  // namespace yoke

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
  double listing_timeout_s = 10, download_timeout_s = 30;  // The longest silence to wait through.

  // Follows HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, XDG_CACHE_HOME, HF_TOKEN, the token file, HF_HUB_OFFLINE,
  // HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT as huggingface_hub does.
  static HubOptions from_environment();
};

enum class ModelFiles {
  description,  // Configs, tokenizer and chat template.
  everything,   // Also the safetensors weights.
};

// The folder that holds the files of `model`: a local folder as it is, or else the cached snapshot of a hub id
// ("org/name", or "org/name@revision"), downloaded first where needed. A whole cached snapshot costs at most one
// request, and stands in when the hub fails.
std::filesystem::path fetch_model(std::string_view model, ModelFiles files,
                                  const HubOptions& options = HubOptions::from_environment());

}  // namespace yoke

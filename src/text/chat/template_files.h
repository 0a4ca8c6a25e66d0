#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace yoke {

struct TemplateSource {
  std::string text;
  std::string origin;  // For error messages.
};

// By name, such as "bos_token".
using SpecialTokens = std::map<std::string, std::string>;

// These look in a checkpoint's folder where transformers looks. A lone template has the name "default".
std::map<std::string, TemplateSource> find_chat_templates(const std::filesystem::path& folder);
SpecialTokens find_special_tokens(const std::filesystem::path& folder);

}  // namespace yoke

#include "text/chat/template_files.h"

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace yoke {
namespace {

namespace fs = std::filesystem;
using Templates = std::map<std::string, TemplateSource>;

// True also for a dangling link, so that a broken download is an error and not a checkpoint without the file.
bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// Sorted, because a tokenizer's config may list thousands of added tokens.
SortedJson read_optional_object(const fs::path& path) {
  if (!is_present(path)) return SortedJson::object();
  SortedJson json = parse_sorted_json(read_text_file(path), path.string());
  if (!json.is_object()) fail("{} holds a JSON {}, expected an object", path.string(), json.type_name());
  return json;
}

bool has_string(const SortedJson& object, const char* key) { return object.contains(key) && object[key].is_string(); }

Templates templates_in_files(const fs::path& folder) {
  Templates templates;
  const auto add = [&](const std::string& name, const fs::path& path) {
    if (is_present(path)) templates[name] = {read_text_file(path), path.string()};
  };
  add("default", folder / "chat_template.jinja");
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder / "additional_chat_templates", error)) {
    if (path.extension() == ".jinja" && !path.filename().string().starts_with('.')) add(path.stem().string(), path);
  }
  return templates;
}

Templates templates_in_json(const fs::path& path) {
  const SortedJson entry = std::move(read_optional_object(path)["chat_template"]);
  Templates templates;
  const auto add = [&](const std::string& name, const SortedJson& text) {
    if (!text.is_string())
      fail("{}: chat_template holds a JSON {}, expected a string", path.string(), text.type_name());
    templates[name] = {text.get<std::string>(), fmt::format("{} (chat_template '{}')", path.string(), name)};
  };
  if (entry.is_array()) {
    for (const SortedJson& named : entry) {
      if (!has_string(named, "name") || !named.contains("template")) {
        fail("{}: each entry of the list chat_template needs a name and a template", path.string());
      }
      add(named["name"].get<std::string>(), named["template"]);
    }
  } else if (entry.is_object()) {
    for (const auto& [name, text] : entry.items()) add(name, text);
  } else if (!entry.is_null()) {
    add("default", entry);
  }
  return templates;
}

void add_token(SpecialTokens& tokens, const std::string& name, const SortedJson& token) {
  if (token.is_string()) tokens[name] = token.get<std::string>();
  if (has_string(token, "content")) tokens[name] = token["content"].get<std::string>();
}

SpecialTokens tokens_in(const SortedJson& config) {
  SpecialTokens tokens;
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token")) add_token(tokens, key, value);
    if (key == "extra_special_tokens" && value.is_object()) {
      for (const auto& [name, token] : value.items()) add_token(tokens, name, token);
    }
  }
  return tokens;
}

}  // namespace

Templates find_chat_templates(const fs::path& folder) {
  Templates templates = templates_in_files(folder);
  if (templates.empty()) templates = templates_in_json(folder / "tokenizer_config.json");
  if (templates.empty()) templates = templates_in_json(folder / "chat_template.json");
  return templates;
}

SpecialTokens find_special_tokens(const fs::path& folder) {
  const SortedJson config = read_optional_object(folder / "tokenizer_config.json");
  SpecialTokens in_config = tokens_in(config);
  if (config.contains("added_tokens_decoder")) return in_config;
  // Only a config from before that list defers to the separate file.
  SpecialTokens tokens = tokens_in(read_optional_object(folder / "special_tokens_map.json"));
  tokens.merge(in_config);
  return tokens;
}

}  // namespace yoke

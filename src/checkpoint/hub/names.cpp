#include "checkpoint/hub/names.h"

#include <algorithm>
#include <cctype>

namespace yoke::hub {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool is_hexadecimal(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == kNone; }

// The hub's rule for the name of an organisation or a repository. "--" stands for the slash in the cache's folders.
bool is_hub_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return (c < 128 && std::isalnum(c) != 0) || c == '_'; };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == kNone && name.find("..") == kNone;
}

}  // namespace

std::optional<ModelId> parse_model_id(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at), revision = at == kNone ? "main" : text.substr(at + 1);
  const size_t slash = repository.find('/');
  if (slash == kNone || !is_hub_name(repository.substr(0, slash)) || !is_hub_name(repository.substr(slash + 1)) ||
      !stays_inside(revision)) {
    return std::nullopt;
  }
  return ModelId{std::string(repository), std::string(revision)};
}

bool stays_inside(std::string_view path) {
  if (std::ranges::any_of(path, [](unsigned char c) { return c < ' ' || c == 127 || c == '\\'; })) return false;
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == "..") return false;
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hexadecimal(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hexadecimal(text); }

}  // namespace yoke::hub

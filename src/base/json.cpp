#include "base/json.h"

#include <optional>

#include "base/error.h"
#include "base/file.h"

namespace yoke {
namespace {

// Checks the nesting before the parser builds a tree, since copying and printing a tree recurse. Returns a copy with
// a string for each of Python's non-finite numbers, if there are any.
std::optional<std::string> screen(std::string_view text, std::string_view source) {
  std::optional<std::string> repaired;
  size_t depth = 0, copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (c == '\0') {  // The parser would take it for the end, and ignore the rest.
      fail("{} is not valid JSON: it has a zero byte at offset {}", source, i);
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail("{} nests deeper than the limit of {} levels", source, kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      depth -= depth > 0 ? 1 : 0;
    } else if (c == '-' || c == 'I' || c == 'N') {
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (!text.substr(i).starts_with(word)) continue;
        if (!repaired) repaired.emplace();
        repaired->append(text.substr(copied, i - copied)).append(fmt::format("\"{}\"", word));
        copied = i + word.size();
        i = copied - 1;
        break;
      }
    }
  }
  if (repaired) repaired->append(text.substr(copied));
  return repaired;
}

template <class Tree>
Tree parse(std::string_view text, std::string_view source) {
  const std::optional<std::string> repaired = screen(text, source);
  try {
    return Tree::parse(repaired ? std::string_view(*repaired) : text);
  } catch (const nlohmann::json::exception& error) {
    std::string_view reason = error.what();
    if (const size_t id_end = reason.find("] "); id_end != std::string_view::npos) reason.remove_prefix(id_end + 2);
    fail("{} is not valid JSON: {}", source, reason.substr(0, 300));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) { return parse<Json>(text, source); }

SortedJson parse_sorted_json(std::string_view text, std::string_view source) { return parse<SortedJson>(text, source); }

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace yoke

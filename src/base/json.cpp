#include "base/json.h"

#include <map>
#include <optional>
#include <vector>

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

[[noreturn]] void refuse(const std::exception& error, std::string_view source) {
  std::string_view reason = error.what();
  if (const size_t id_end = reason.find("] "); id_end != std::string_view::npos) reason.remove_prefix(id_end + 2);
  fail("{} is not valid JSON: {}", source, reason.substr(0, 300));
}

// A SAX handler. The library's own searches an ordered object for each new key, and copies all that the object holds
// whenever it grows, so that a few megabytes can take minutes. This one makes each object once its members are known.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view source) : source_(source) {}

  Json take_root() { return std::move(values_.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const Json::binary_t& /*value*/) { return false; }
  bool key(const std::string& name) { return add(name); }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(close()); }

  bool end_object() {
    Json::array_t items = close();  // Keys and values in turn.
    Json::object_t object;
    object.reserve(items.size() / 2);
    std::map<std::string_view, Json*> members;
    for (size_t i = 0; i < items.size(); i += 2) {
      const auto& name = items[i].get_ref<const std::string&>();
      Json*& member = members[name];  // As in Python, a repeated key keeps its first place and its last value.
      if (member == nullptr) member = &object.emplace_back(name, nullptr).second;
      *member = std::move(items[i + 1]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) const {
    refuse(error, source_);
  }

 private:
  bool add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }

  bool open() {
    outer_.push_back(std::exchange(values_, {}));
    return true;
  }

  Json::array_t close() {
    Json::array_t items = std::exchange(values_, std::move(outer_.back()));
    outer_.pop_back();
    return items;
  }

  std::string_view source_;
  Json::array_t values_;              // Of the innermost open array or object.
  std::vector<Json::array_t> outer_;  // Of those around it.
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  const std::optional<std::string> repaired = screen(text, source);
  TreeBuilder builder(source);
  Json::sax_parse(repaired ? std::string_view(*repaired) : text, &builder);
  return builder.take_root();
}

SortedJson parse_sorted_json(std::string_view text, std::string_view source) {
  const std::optional<std::string> repaired = screen(text, source);
  try {
    return SortedJson::parse(repaired ? std::string_view(*repaired) : text);
  } catch (const SortedJson::exception& error) {
    refuse(error, source);
  }
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace yoke

#include "text/grammar/ebnf.h"

#include <fmt/ranges.h>

#include <cctype>

#include "base/error.h"

namespace yoke {
namespace {

// The time to compile grows with the size. A coding agent's tools take some tens of kilobytes.
constexpr size_t kMaxGrammarBytes = size_t{512} << 10;
constexpr size_t kMaxPatternLength = 10'000;  // Of all together. These take about two seconds.

bool is_in_name(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_' || byte == '-' || byte == '.';
}

// The length of the name, string, character class or other byte that `text` begins with.
size_t element_length(std::string_view text) {
  size_t length = 1;
  if (is_in_name(text[0])) {
    while (length < text.size() && is_in_name(text[length])) ++length;
  } else if (text[0] == '"' || text[0] == '[') {
    const char closer = text[0] == '"' ? '"' : ']';
    while (length < text.size() && text[length] != closer) length += text[length] == '\\' ? 2 : 1;
    ++length;
  }
  return std::min(length, text.size());
}

}  // namespace

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < 0x20) {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(byte));
      continue;
    }
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte;
  }
  return quoted + '"';
}

std::string any_of(const std::vector<std::string>& options) { return fmt::format("({})", fmt::join(options, " | ")); }

std::string repeated(const std::string& element, size_t least, std::optional<size_t> most) {
  if (least == 0 && !most) return "(" + element + ")*";
  return fmt::format("({}){{{},{}}}", element, least, most ? std::to_string(*most) : "");
}

std::string Ebnf::new_name() { return fmt::format("r{}", count_++); }

void Ebnf::roll_back(const Mark& mark) {
  text_.resize(mark.bytes);
  count_ = mark.rules;
  pattern_length_ = mark.pattern_length;
  std::erase_if(names_, [&](const auto& entry) { return std::stoul(entry.second.substr(1)) >= mark.rules; });
}

void Ebnf::append(std::string_view text) {
  if (text_.size() + text.size() > kMaxGrammarBytes) {
    fail<UsageError>("the schemas need a grammar of more than {} bytes: make them smaller", kMaxGrammarBytes);
  }
  text_ += text;
}

void Ebnf::define(const std::string& name, const std::string& body) { append(name + " ::= " + body + "\n"); }

std::string Ebnf::rule(const std::string& body, size_t pattern_length) {
  if (const auto found = names_.find(body); found != names_.end()) return found->second;
  if (pattern_length_ + pattern_length > kMaxPatternLength) {
    fail<UsageError>("the patterns come to more than {} characters with their repetitions written out: shorten them",
                     kMaxPatternLength);
  }
  pattern_length_ += pattern_length;
  std::string name = new_name();
  define(name, body);
  return names_[body] = name;
}

std::string Ebnf::recursive_rule(const std::string& body) {
  if (const auto found = names_.find(body); found != names_.end()) return found->second;
  std::string name = new_name();
  std::string resolved;
  for (const char byte : body) resolved += byte == '$' ? name : std::string(1, byte);
  define(name, resolved);
  return names_[body] = name;
}

std::string Ebnf::shortened_rule(const std::string& body, size_t most) {
  std::string name = new_name();
  define(fmt::format("{}[max_chars={}]", name, most), body);
  return name;
}

std::string Ebnf::text_without(const std::vector<std::string>& markers) {
  std::string list;
  for (const std::string& marker : markers) list += literal(marker) + ", ";
  return rule("TagDispatch(excludes=(" + list + "))");
}

std::string Ebnf::include(const std::string& grammar) {
  if (const auto found = names_.find(grammar); found != names_.end()) return found->second;
  const std::string prefix = new_name() + "_";
  std::string renamed;
  for (std::string_view rest = grammar; !rest.empty();) {
    const size_t length = element_length(rest);
    if (std::isalpha(static_cast<unsigned char>(rest[0])) != 0) renamed += prefix;
    renamed += rest.substr(0, length);
    rest.remove_prefix(length);
  }
  append(renamed + "\n");
  return names_[grammar] = prefix + "root";
}

}  // namespace yoke

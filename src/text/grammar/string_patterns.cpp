#include "text/grammar/string_patterns.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace yoke {
namespace {

// Leaves out the surrogates, and the last character of each length: XGrammar admits overlong UTF-8 in a
// range that spans two lengths.
const std::string kNegation = R"([^\u007f\u07ff\ud800-\udfff\uffff)";

// The same for a class that is not negated: those of the characters from `first` to `last` that it may list.
std::string safe_ranges(char32_t first, char32_t last) {
  constexpr std::array<std::pair<char32_t, char32_t>, 5> kSafe = {
      {{0, 0x7E}, {0x80, 0x7FE}, {0x800, 0xD7FF}, {0xE000, 0xFFFE}, {0x10000, 0x10FFFF}}};
  std::string ranges;
  for (const auto& [low, high] : kSafe) {
    if (first > high || last < low) continue;
    ranges += fmt::format(R"(\u{{{:x}}}-\u{{{:x}}})", uint32_t{std::max(first, low)}, uint32_t{std::min(last, high)});
  }
  return ranges;
}

// Takes a character that stands for itself in a class, or an escape that gives its number.
std::optional<char32_t> take_code_point(std::string_view& text) {
  if (text.empty() || text[0] == ']') return std::nullopt;
  if (text[0] != '\\') {
    const Utf8Character character = decode_utf8(text);
    text.remove_prefix(character.bytes);
    return character.code_point;
  }
  const size_t length = text.starts_with("\\u") ? 6 : text.starts_with("\\x") ? 4 : 0;
  if (length == 0 || text.size() < length) return std::nullopt;
  uint32_t number = 0;
  if (std::from_chars(&text[2], text.data() + length, number, 16).ptr != text.data() + length) return std::nullopt;
  text.remove_prefix(length);
  return number;
}

class PatternTranslator {
 public:
  PatternTranslator(const std::string& pattern, bool avoids_tags)
      : pattern_(pattern), rest_(pattern), negation_(kNegation + (avoids_tags ? "<" : "")), avoids_tags_(avoids_tags) {}

  std::string translate() {
    do {
      if (!take("^")) regex_ += any_character() + "*";
      bool is_anchored = false;
      while (!rest_.empty() && !(depth_ == 0 && rest_[0] == '|')) {
        is_anchored = depth_ == 0 && (rest_ == "$" || rest_.starts_with("$|")) && take("$");
        if (!is_anchored) translate_element();
      }
      if (!is_anchored) regex_ += any_character() + "*";
    } while (copy("|"));
    if (depth_ != 0) refuse("unbalanced parentheses");
    return regex_;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail<UsageError>("the pattern '{:.200}' has {}, which cannot be enforced", pattern_, what);
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool copy(std::string_view text) {
    if (!take(text)) return false;
    regex_ += text;
    return true;
  }

  std::string any_character() const { return negation_ + R"(\n\r\u2028\u2029])"; }

  void translate_element() {
    if (take("(?:") || (!rest_.starts_with("(?") && take("("))) {
      if (++depth_ > kMaxDepth) refuse("too many nested groups");
      regex_ += '(';
    } else if (copy(")")) {
      if (--depth_ < 0) refuse("unbalanced parentheses");
    } else if (take(".")) {
      regex_ += any_character();
    } else if (take("\\S")) {
      regex_ += negation_ + R"(\s\u001c-\u001f\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff])";
    } else if (rest_.starts_with("\\D") || rest_.starts_with("\\W")) {
      regex_ += negation_ + (take("\\D") ? "\\d]" : take("\\W") ? "\\w]" : "");
    } else if (take("[")) {
      translate_class();
    } else {
      check_literal();
      copy_character();
    }
  }

  void check_literal() const {
    if (rest_.starts_with("(?")) refuse("a look-around, a named group or a flag");
    std::string_view text = rest_;
    if (const char32_t character = take_code_point(text).value_or(0); character >= 0xD800 && character <= 0xDFFF) {
      refuse("half of a surrogate pair in place of its character");
    }
    if (rest_[0] == '^' || rest_[0] == '$') refuse("an anchor in its middle");
    const bool is_escape = rest_[0] == '\\' && rest_.size() > 1;
    const char byte = rest_[is_escape ? 1 : 0];
    const bool is_control =
        is_escape ? std::string_view("nrtfv").find(byte) != std::string_view::npos : byte >= 0 && byte < ' ';
    if (!avoids_tags_ && (byte == '"' || byte == '\\' || is_control)) refuse("a character that JSON must escape");
  }

  void translate_class() {
    const bool is_negated = take("^");
    regex_ += is_negated ? negation_ : "[";
    if (take("-")) regex_ += "\\-";
    while (!copy("]")) {
      if (rest_.empty()) refuse("an unclosed [");
      if (is_negated || !translate_range()) copy_character();
    }
  }

  // Takes a range, or an escape that stands for nearly all characters.
  bool translate_range() {
    const char* ascii = take("\\S") ? "!-;=-~" : take("\\D") ? " -/:;=-~" : take("\\W") ? " -/:;=-@`{-~" : nullptr;
    if (ascii != nullptr) {  // With the other scripts, but not their spaces.
      regex_ += ascii + std::string(avoids_tags_ ? "" : "<") + safe_ranges(0xA1, 0x167F) + safe_ranges(0x1681, 0x1FFF) +
                safe_ranges(0x2060, 0x2FFF) + safe_ranges(0x3001, 0xFEFE) + safe_ranges(0xFF00, 0x10FFFF);
      return true;
    }
    std::string_view text = rest_;
    const std::optional<char32_t> first = take_code_point(text);
    if (!first || !text.starts_with('-')) return false;
    text.remove_prefix(1);
    const std::optional<char32_t> last = take_code_point(text);
    if (!last || *last < *first) return false;
    regex_ += safe_ranges(*first, *last);
    rest_ = text;
    return true;
  }

  void copy_character() {
    if (copy("\\")) {
      if (rest_.empty()) refuse("a backslash at its end");
      const bool is_known = std::isalnum(static_cast<unsigned char>(rest_[0])) == 0 ||
                            std::string_view("dDwWsSnrtfvxu").find(rest_[0]) != std::string_view::npos;
      if (!is_known) refuse(fmt::format("the escape \\{}", rest_[0]));
    }
    copy(rest_.substr(0, 1));
  }

  static constexpr int kMaxDepth = 32;
  const std::string& pattern_;
  std::string_view rest_;
  std::string negation_;  // Opens a class of all characters but some.
  bool avoids_tags_;
  std::string regex_;
  int depth_ = 0;
};

// Of the class, escape, count or other byte that `regex` begins with.
size_t atom_length(std::string_view regex) {
  size_t length = regex[0] == '\\' ? 2 : 1;
  if (regex[0] == '[' || regex[0] == '{') {
    const char closer = regex[0] == '[' ? ']' : '}';
    while (length < regex.size() && regex[length] != closer) length += regex[length] == '\\' ? 2 : 1;
    ++length;
  }
  return std::min(length, regex.size());
}

// The first number in a part of a count, or 0.
size_t number_in(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  size_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

std::string whole_string_regex(const std::string& pattern, bool avoids_tags) {
  return PatternTranslator(pattern, avoids_tags).translate();
}

size_t unrolled_length(std::string_view regex) {
  constexpr size_t kVast = size_t{1} << 30;  // Keeps the products from overflowing.
  std::vector<size_t> groups = {0};          // The length so far of each open one.
  size_t last = 0;                           // That of what a count would repeat.
  while (!regex.empty()) {
    const std::string_view element = regex.substr(0, atom_length(regex));
    regex.remove_prefix(element.size());
    if (element == "(") {
      groups.push_back(last = 0);
    } else if (element[0] == '{') {
      const size_t count = std::max(number_in(element), number_in(element.substr(element.find(',') + 1)));
      const size_t more = std::min(last * (std::clamp<size_t>(count, 1, kLongestUnrolledRun) - 1), kVast);
      groups.back() += more;
      last += more;
    } else if (element == ")" && groups.size() > 1) {
      last = groups.back();
      groups.pop_back();
      groups.back() += last;
    } else if (element.find_first_of("?*+|") != 0) {
      groups.back() += last = 1;
    }
  }
  return groups.front();
}

std::optional<size_t> take_upper_bound(std::string& regex) {
  if (regex.empty()) return std::nullopt;
  const std::string_view count = std::string_view(regex).substr(atom_length(regex));
  const size_t comma = count.find(',');
  if (comma == std::string_view::npos) return std::nullopt;
  const size_t least = number_in(count), most = number_in(count.substr(comma));
  if (count != fmt::format("{{{},{}}}", least, most) || least >= most || least > kLongestUnrolledRun)
    return std::nullopt;
  regex.replace(regex.size() - count.size(), count.size(), fmt::format("{{{},}}", least));
  return most;
}

}  // namespace yoke

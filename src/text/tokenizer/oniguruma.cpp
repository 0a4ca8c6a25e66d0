#include "text/tokenizer/oniguruma.h"

#include <cctype>

#include "base/error.h"
#include "text/tokenizer/regex.h"

namespace yoke {
namespace {

constexpr std::string_view kWordMembers = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside brackets, Oniguruma also counts Latin-1's superscripts and fractions as word characters.
constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    // Anywhere else, the two dialects give this switch a different reach.
    if (rest_.starts_with("(?i)")) copy(4);
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (rest_[0] == '[') {
        open_class();
      } else if (class_depth_ > 0) {
        class_member();
      } else if (rest_[0] == '(') {
        open_group();
      } else if (rest_[0] == '{') {
        interval();
      } else {
        copy(1);
      }
    }
    return result_;
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  void copy(size_t count) { result_ += take(count); }
  void replace(size_t count, std::string_view text) {
    take(count);
    result_ += text;
  }
  [[noreturn]] void refuse(size_t count) const { fail("{} is not supported", rest_.substr(0, count)); }

  void escape() {
    if (rest_.size() < 2) return copy(1);
    const char letter = rest_[1];
    switch (letter) {
      case 's':  // PCRE2's own \s also takes U+180E.
        return replace(2, R"(\p{White_Space})");
      case 'S':
        return replace(2, R"(\P{White_Space})");
      case 'w':
        return replace(2, class_depth_ > 0 ? kWordMembers : fmt::format("[{}{}]", kWordMembers, kLatin1Numbers));
      case 'W':
        if (class_depth_ > 0) refuse(2);
        return replace(2, fmt::format("[^{}{}]", kWordMembers, kLatin1Numbers));
      case 'v':
        return replace(2, R"(\x0B)");
      case 'u':
        return replace(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
      case 'x':  // Without braces it is a byte, which is a character only below 0x80.
        if (rest_.size() < 3 || (rest_[2] != '{' && rest_[2] > '7')) refuse(4);
        return copy(rest_[2] == '{' ? rest_.find('}') : 2);
      case 'p':
      case 'P':
        return property();
      default:
        const bool is_plain = std::isalnum(static_cast<unsigned char>(letter)) == 0;
        if (!is_plain && std::string_view("adDefnrtAzZ").find(letter) == std::string_view::npos) refuse(2);
        return copy(2);
    }
  }

  void property() {
    const size_t close = rest_.find('}');
    if (close == std::string_view::npos || rest_[2] != '{') refuse(3);
    const std::string_view name = rest_.substr(3, close - 3);
    // To PCRE2, a bare script name also means the punctuation and marks that the script shares with others.
    const std::string script = fmt::format("\\{}{{sc:{}}}", rest_[1], name);
    if (Regex::is_valid(script)) return replace(close + 1, script);
    if (name.size() > 2) refuse(close + 1);
    copy(close + 1);
  }

  // A nested class adds its members to the enclosing one.
  void open_class() {
    if (rest_.starts_with("[:") || (class_depth_ > 0 && rest_.starts_with("[^"))) refuse(2);
    if (class_depth_++ == 0) {
      copy(rest_.starts_with("[^") ? 2 : 1);
    } else {
      take(1);
    }
    if (rest_.starts_with(']') || rest_.starts_with('-')) result_ += fmt::format("\\{}", take(1));
  }

  void class_member() {
    if (rest_.starts_with("&&")) refuse(2);
    if (rest_.starts_with("-]") || rest_[0] == '^' || rest_[0] == '.' || rest_[0] == '=') result_ += '\\';
    if (rest_[0] == ']' && --class_depth_ > 0) return replace(1, "");
    copy(1);
  }

  void open_group() {
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) refuse(3);
    copy(1);
  }

  // To Oniguruma, x{1,3}+ repeats the interval and x{3}? makes it optional: neither is possessive or lazy.
  void interval() {
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || rest_[close] != '}') return replace(1, R"(\{)");
    const bool is_exact = rest_.find(',') > close;
    const std::string_view next = rest_.substr(close + 1, 1);
    if (next == "+" || (next == "?" && is_exact)) refuse(close + 2);
    copy(close + 1);
  }

  std::string_view rest_;
  std::string result_;
  int class_depth_ = 0;
};

}  // namespace

std::string pcre2_from_oniguruma(std::string_view pattern) { return Translator(pattern).run(); }

}  // namespace yoke

#include "text/jinja/lexer.h"

#include <algorithm>
#include <optional>
#include <string>

#include "base/utf8.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

// Every line end becomes \n, and the last one goes.
std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

bool is_decimal(char c) { return c >= '0' && c <= '9'; }

class Lexer {
 public:
  Lexer(Arena& arena, std::string_view source) : arena_(arena), source_(make_text(arena, normalize_newlines(source))) {}

  std::vector<Token> run() {
    for (size_t tag = 0; (tag = find_tag()) != kNotFound;) {
      text_before_tag(tag);
      if (at(tag + 1) == '#') {
        comment();
      } else if (at(tag + 1) == '{') {
        code(Token::Type::begin_output, "}}");
      } else if (!raw_block()) {
        code(Token::Type::begin_statement, "%}");
      }
    }
    add_text(source_.from(position_));
    advance_to(source_.size());
    add(Token::Type::end_of_template, position_);
    return std::move(tokens_);
  }

 private:
  char at(size_t offset) const { return offset < source_.size() ? source_.bytes[offset] : '\0'; }
  bool has(size_t offset, std::string_view word) const {
    return offset <= source_.size() && source_.bytes.substr(offset).starts_with(word);
  }

  void advance_to(size_t offset) {
    line_ += std::count(source_.bytes.begin() + position_, source_.bytes.begin() + offset, '\n');
    position_ = offset;
  }

  void add(Token::Type type, size_t end, const Value& value = {}) {
    tokens_.push_back({type, line_, source_.between(position_, end), value});
    advance_to(end);
  }

  void add_text(Text text) {
    if (!text.empty()) tokens_.push_back({Token::Type::text, line_, text, Value::string(text)});
  }

  size_t skip_space(size_t offset) const {
    while (offset < source_.size() && is_space(source_.code_point(offset))) offset = source_.next(offset);
    return offset;
  }

  size_t find_tag() const {
    size_t tag = source_.bytes.find('{', position_);
    while (tag != kNotFound && at(tag + 1) != '{' && at(tag + 1) != '%' && at(tag + 1) != '#') {
      tag = source_.bytes.find('{', tag + 1);
    }
    return tag;
  }

  size_t after_opening(size_t tag) const { return tag + (at(tag + 2) == '-' || at(tag + 2) == '+' ? 3 : 2); }

  // Where the text goes on if a tag closes at `offset`, or kNotFound.
  size_t after_closing(size_t offset, std::string_view closing) const {
    const bool trims_newline = closing != "}}";
    if (at(offset) == '-' && has(offset + 1, closing)) return skip_space(offset + 3);
    if (at(offset) == '+' && has(offset + 1, closing) && trims_newline) return offset + 3;
    if (!has(offset, closing)) return kNotFound;
    return offset + (trims_newline && at(offset + 2) == '\n' ? 3 : 2);
  }

  // Adds the text up to `tag`, less the white space that the tag removes, and moves into the tag.
  void text_before_tag(size_t tag) {
    Text text = source_.between(position_, tag);
    const Text stripped = strip(arena_, text, Value::none(), Side::right);
    if (at(tag + 2) == '-') {
      text = stripped;
    } else if (at(tag + 2) != '+' && at(tag + 1) != '{') {
      const size_t line_begin = text.bytes.rfind('\n') + 1;
      const bool begins_line = line_begin > 0 || position_ == 0 || at(position_ - 1) == '\n';
      if (begins_line && stripped.size() <= line_begin) text = text.between(0, line_begin);
    }
    add_text(text);
    advance_to(after_opening(tag));
  }

  void comment() {
    const size_t end = source_.bytes.find("#}", position_);
    if (end == kNotFound) fail_at(line_, "a comment is never closed with '#}}'");
    const bool has_sign = end > position_ && (at(end - 1) == '-' || at(end - 1) == '+');
    advance_to(after_closing(has_sign ? end - 1 : end, "#}"));
  }

  bool raw_block() {
    const size_t word = skip_space(position_);
    if (!has(word, "raw")) return false;
    const size_t closing = skip_space(word + 3);
    if (!has(closing, "%}") && !has(closing, "-%}")) return false;
    advance_to(at(closing) == '-' ? skip_space(closing + 3) : closing + 2);
    for (size_t tag = position_; (tag = source_.bytes.find("{%", tag)) != kNotFound; ++tag) {
      const size_t name = skip_space(after_opening(tag));
      const size_t end = has(name, "endraw") ? after_closing(skip_space(name + 6), "%}") : kNotFound;
      if (end == kNotFound) continue;
      text_before_tag(tag);
      advance_to(end);
      return true;
    }
    fail_at(line_, "'raw' is never closed with 'endraw'");
  }

  void code(Token::Type opening, std::string_view closing) {
    const int first_line = line_;
    add(opening, position_);
    // Inside a dict, `}}` closes no tag.
    for (size_t open_braces = 0;;) {
      advance_to(skip_space(position_));
      if (position_ == source_.size()) fail_at(first_line, "a tag is never closed with '{}'", closing);
      if (const size_t end = open_braces == 0 ? after_closing(position_, closing) : kNotFound; end != kNotFound) {
        return add(Token::Type::end_tag, end);
      }
      const char c = at(position_);
      if (c == '{') ++open_braces;
      if (c == '}' && open_braces > 0) --open_braces;
      if (c == '"' || c == '\'') {
        string();
      } else if (is_decimal(c)) {
        number();
      } else if (const size_t end = skip_name(position_); end > position_) {
        add(Token::Type::name, end);
      } else {
        punctuation();
      }
    }
  }

  size_t skip_name(size_t offset) const {
    while (offset < source_.size() && (at(offset) == '_' || is_alphanumeric(source_.code_point(offset)))) {
      offset = source_.next(offset);
    }
    return offset;
  }

  size_t skip_digits(size_t offset) const {
    while (is_decimal(at(offset)) || (at(offset) == '_' && is_decimal(at(offset + 1)))) ++offset;
    return offset;
  }

  size_t skip_fraction_and_exponent(size_t offset) const {
    if (at(offset) == '.' && is_decimal(at(offset + 1))) offset = skip_digits(offset + 1);
    const size_t exponent = offset + (at(offset + 1) == '-' || at(offset + 1) == '+' ? 2 : 1);
    return (at(offset) | 0x20) == 'e' && is_decimal(at(exponent)) ? skip_digits(exponent) : offset;
  }

  void number() {
    const int prefix = at(position_) == '0' ? at(position_ + 1) | 0x20 : 0;
    const int base = prefix == 'b' ? 2 : prefix == 'o' ? 8 : prefix == 'x' ? 16 : 10;
    const size_t whole_end = base == 10 ? skip_digits(position_) : skip_name(position_);
    const bool is_index = at(position_ - 1) == '.';  // As in `rows.0.1`.
    const size_t end = base != 10 || is_index ? whole_end : skip_fraction_and_exponent(whole_end);
    const std::string_view spelling = source_.between(position_, end).bytes;
    if (end > whole_end) return add(Token::Type::constant, end, Value::real(*parse_real(spelling)));
    const std::optional<Integer> value = parse_integer(spelling, base);
    if (!value || (base == 10 && spelling[0] == '0' && *value != 0)) fail_at(line_, "'{:.40}' is no number", spelling);
    if (*value > UINT64_MAX) fail_at(line_, "integers of more than 64 bits are not supported");
    add(Token::Type::constant, end, Value::integer(*value));
  }

  void string() {
    std::string value;
    size_t offset = position_ + 1;
    while (at(offset) != at(position_)) {
      if (offset >= source_.size()) fail_at(line_, "a string is never closed");
      if (at(offset) == '\\') {
        offset = escape(offset + 1, value);
      } else {
        value += at(offset++);
      }
    }
    add(Token::Type::constant, offset + 1, Value::string(make_text(arena_, value)));
  }

  // Reads what follows a backslash, and returns the offset after it.
  size_t escape(size_t offset, std::string& value) const {
    const char c = at(offset);
    if (c == '\n') return offset + 1;
    if (c == 'N') fail_at(line_, "the escape \\N is not supported; write the character itself");
    if (const size_t i = std::string_view("\\'\"abfnrtv").find(c); i != kNotFound) {
      value += "\\'\"\a\b\f\n\r\t\v"[i];
      return offset + 1;
    }
    if (c == 'x' || c == 'u' || c == 'U') {
      const size_t count = c == 'x' ? 2 : c == 'u' ? 4 : 8;
      const std::string_view digits = source_.bytes.substr(offset + 1, count);
      const bool is_hex = digits.size() == count && digits.find_first_not_of("0123456789abcdefABCDEF") == kNotFound;
      const Integer code = is_hex ? *parse_integer(digits, 16) : -1;
      if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        fail_at(line_, "the escape \\{} needs {} hexadecimal digits that name a character", c, count);
      }
      append_utf8(value, code);
      return offset + 1 + count;
    }
    char32_t octal = 0;
    size_t end = offset;
    for (; end < offset + 3 && at(end) >= '0' && at(end) <= '7'; ++end) octal = octal * 8 + (at(end) - '0');
    append_utf8(value, end > offset ? octal : U'\\');
    return end;
  }

  void punctuation() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has(position_, pair)) return add(Token::Type::punctuation, position_ + 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(at(position_)) == kNotFound) {
      fail_at(line_, "unexpected character {:?}", source_.between(position_, source_.next(position_)).bytes);
    }
    add(Token::Type::punctuation, position_ + 1);
  }

  Arena& arena_;
  Text source_;
  size_t position_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(Arena& arena, std::string_view source) { return Lexer(arena, source).run(); }

}  // namespace yoke::jinja

#include "text/jinja/numbers.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace yoke::jinja {
namespace {

int digit_value(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  const char lower = static_cast<char>(c | 0x20);
  return lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : 36;
}

bool is_between_digits(std::string_view text, size_t i, int base) {
  return i > 0 && i + 1 < text.size() && digit_value(text[i - 1]) < base && digit_value(text[i + 1]) < base;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const char prefix = base == 2 ? 'b' : base == 8 ? 'o' : base == 16 ? 'x' : '\0';
  if (text.size() > 2 && text[0] == '0' && (text[1] | 0x20) == prefix) text.remove_prefix(text[2] == '_' ? 3 : 2);
  if (text.empty()) return std::nullopt;
  Integer number = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '_' && is_between_digits(text, i, base)) continue;
    if (digit_value(text[i]) >= base) return std::nullopt;
    number = std::min(number * base + digit_value(text[i]), Integer{1} << 64);
  }
  return negative ? -number : number;
}

std::optional<double> parse_real(std::string_view text) {
  // strtod reads the decimal point of the locale, so the point is moved into the exponent.
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '_' && is_between_digits(text, i, 10)) continue;
    plain += text[i] >= 'A' && text[i] <= 'Z' ? static_cast<char>(text[i] | 0x20) : text[i];
  }
  const size_t sign = plain.starts_with('-') || plain.starts_with('+') ? 1 : 0;
  const std::string_view word = std::string_view(plain).substr(sign);
  if (word == "inf" || word == "infinity" || word == "nan") return std::strtod(plain.c_str(), nullptr);

  std::optional<Integer> exponent = 0;
  if (const size_t e = plain.find('e'); e != kNotFound) {
    exponent = parse_integer(std::string_view(plain).substr(e + 1), 10);
    plain.resize(e);
  }
  if (!exponent) return std::nullopt;
  if (const size_t point = plain.find('.'); point != kNotFound) {
    plain.erase(point, 1);
    *exponent -= static_cast<Integer>(plain.size() - point);
  }
  if (plain.size() == sign || plain.find_first_not_of("0123456789", sign) != kNotFound) return std::nullopt;
  return std::strtod(fmt::format("{}e{}", plain, *exponent).c_str(), nullptr);
}

}  // namespace yoke::jinja

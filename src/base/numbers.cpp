#include "base/numbers.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <string>

namespace yoke {
namespace {

// These two drop from `text` what they find at its beginning.
bool take(std::string_view& text, std::string_view lower_case) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  if (!std::ranges::equal(text.substr(0, lower_case.size()), lower_case, {}, lower)) return false;
  text.remove_prefix(lower_case.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

long long take_exponent(std::string_view& text) {
  std::string_view rest = text;
  if (!take(rest, "e")) return 0;
  const int sign = !take(rest, "+") && take(rest, "-") ? -1 : 1;
  const std::string_view digits = take_digits(rest);
  if (digits.empty()) return 0;
  int size = 1 << 30;  // Stays if the digits overflow.
  read_number(digits, size);
  text = rest;
  return static_cast<long long>(sign) * size;
}

}  // namespace

std::from_chars_result read_number(std::string_view text, double& value) {
  std::string_view rest = text;
  const double sign = take(rest, "-") ? -1 : 1;
  if (const bool is_nan = take(rest, "nan"); is_nan || take(rest, "infinity") || take(rest, "inf")) {
    value = sign * (is_nan ? NAN : INFINITY);
    return {rest.data(), std::errc()};
  }

  std::string digits(take_digits(rest));
  const std::string_view fraction = take(rest, ".") ? take_digits(rest) : "";
  digits += fraction;
  if (digits.empty()) return {text.data(), std::errc::invalid_argument};
  // strtod reads the decimal point of the locale, so the point is moved into the exponent.
  const long long exponent = take_exponent(rest) - static_cast<long long>(fraction.size());
  const double size = std::strtod((digits + "e" + std::to_string(exponent)).c_str(), nullptr);
  if (std::isinf(size) || (size == 0 && digits.find_first_not_of('0') != std::string::npos)) {
    return {rest.data(), std::errc::result_out_of_range};
  }
  value = sign * size;
  return {rest.data(), std::errc()};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace yoke

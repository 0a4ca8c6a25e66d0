#include "base/byte_size.h"

#include <array>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/numbers.h"

namespace yoke {

uint64_t parse_byte_size(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [unit_begin, error] = read_number(text, number);
  std::string unit;
  for (const char* c = unit_begin; c < end; ++c) {
    if (*c != ' ') unit.push_back(static_cast<char>(std::tolower(static_cast<unsigned char>(*c))));
  }
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t prefix = unit.size() == (binary ? 2 : 1) ? std::string_view("kmgt").find(unit[0]) : std::string::npos;
  const double bytes = prefix == std::string::npos ? number : number * std::pow(binary ? 1024 : 1000, prefix + 1);
  if (error != std::errc() || (!unit.empty() && prefix == std::string::npos) || !(bytes >= 1 && bytes < 1e18)) {
    fail<UsageError>("'{}' is not a size; write it like 512MB or 20GiB", text);
  }
  return std::llround(bytes);
}

std::string format_byte_size(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 999.5; ++unit) value /= 1000;
  return fmt::format("{:.3g} {}", value, kUnits[unit]);
}

}  // namespace yoke

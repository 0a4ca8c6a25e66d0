#pragma once

#include <charconv>
#include <concepts>
#include <string_view>
#include <vector>

namespace yoke {

// std::from_chars on the beginning of `text`. Apple's C++ library has none for floating point.
std::from_chars_result read_number(std::string_view text, double& value);

std::from_chars_result read_number(std::string_view text, std::integral auto& value) {
  return std::from_chars(text.data(), text.data() + text.size(), value);
}

// Of an even count, the upper of the middle two.
double median(std::vector<double> values);

}  // namespace yoke

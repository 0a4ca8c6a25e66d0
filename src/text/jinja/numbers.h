// Numbers as Python spells them: with an optional sign, and single underscores between digits.
#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace yoke::jinja {

// Takes the prefixes 0b, 0o and 0x in their bases. Saturates at 2^64, which Value::integer refuses.
std::optional<Integer> parse_integer(std::string_view text, int base);

std::optional<double> parse_real(std::string_view text);

}  // namespace yoke::jinja

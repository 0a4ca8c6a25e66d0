#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace yoke {

// Reads "512MB", "1.5 GB" or "20GiB". A bare number counts bytes. Throws UsageError.
uint64_t parse_byte_size(std::string_view text);

// Decimal units, such as "269 MB" or "1.19 GB".
std::string format_byte_size(uint64_t bytes);

}  // namespace yoke

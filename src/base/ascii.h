// Small jobs on text that look only at its ASCII characters.
#pragma once

#include <string>
#include <string_view>

namespace yoke {

inline constexpr std::string_view kBlanks = " \t\r\n";

inline bool is_blank(char byte) { return kBlanks.find(byte) != std::string_view::npos; }
std::string_view trim_blanks(std::string_view text);
std::string lower_case(std::string_view text);
// Replaces each %XX by its byte, and leaves any other % as it is.
std::string percent_decoded(std::string_view text);

}  // namespace yoke

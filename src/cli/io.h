#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace yoke::cli {

// Keeps a file or socket from taking the number of a standard stream that was closed, and receiving our output.
void reserve_standard_streams();

// Writes to standard output at once. Throws if that fails, as on a full disk.
void print(std::string_view text);
void print_json(const Json& object);

using Cells = std::vector<std::vector<std::string>>;
// A line for each row, with two spaces between its columns.
std::string align_columns(const Cells& rows, std::string_view indent = "");

// The text of a file, or of standard input for "-". A file whose lines all end in CRLF reads as if they ended in LF.
// Mixed line ends are no editor's doing, so they are kept, as are those of standard input.
std::string read_text_input(const std::string& path);

// The value of --chat-template. No path gives an empty text.
std::string read_template_file(const std::string& path);

}  // namespace yoke::cli

#include "cli/io.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace yoke::cli {
namespace {

bool has_only_windows_line_ends(std::string_view text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_stray_return = text[i] == '\r' && !text.substr(i).starts_with("\r\n");
    if (is_stray_return || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'))) return false;
  }
  return true;
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Read-only, so that writing a result fails. Each takes the lowest free number, which is its own.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", system_error_text());
  }
}

void print_json(const Json& object) { print(dump_json(object) + '\n'); }

std::string align_columns(const Cells& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += indent;
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string read_text_input(const std::string& path) {
  std::string text =
      path == "-" ? decode_text(read_to_end(STDIN_FILENO, "standard input"), "standard input") : read_text_file(path);
  if (has_only_windows_line_ends(text)) std::erase(text, '\r');
  return text;
}

std::string read_template_file(const std::string& path) {
  if (path.empty()) return "";
  std::string source = read_text_file(path);
  if (source.empty()) fail("{} is empty; expected a Jinja chat template", path);
  return source;
}

}  // namespace yoke::cli

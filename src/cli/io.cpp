#include "cli/io.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace yoke::cli {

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

std::string read_text_input(const std::string& path) {
  if (path != "-") return read_text_file(path);
  return decode_text(read_to_end(STDIN_FILENO, "standard input"), "standard input");
}

std::string read_template_file(const std::string& path) {
  if (path.empty()) return "";
  std::string source = read_text_file(path);
  if (source.empty()) fail("{} is empty; expected a Jinja chat template", path);
  return source;
}

}  // namespace yoke::cli

#include "cli/io.h"

#include <cstdio>
#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace yoke::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", system_error_text());
  }
}

void print_json(const Json& object) { print(dump_json(object) + '\n'); }

std::string read_text_input(const std::string& path) {
  if (path != "-") return read_text_file(path);
  return decode_text({std::istreambuf_iterator<char>(std::cin), {}}, "standard input");
}

}  // namespace yoke::cli

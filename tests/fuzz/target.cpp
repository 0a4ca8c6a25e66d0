#include "fuzz/target.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/utf8.h"

namespace yoke::fuzz {

void check(bool holds, std::string_view property, std::source_location where) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: broken property: {}\n", where.file_name(), where.line(), property);
  std::abort();
}

Parts split(std::string_view input) {
  const size_t end = input.find('\0');
  return {input.substr(0, end), end == std::string_view::npos ? "" : input.substr(end + 1)};
}

std::string join(std::string_view document, std::string_view bytes) {
  return (std::string(document) + '\0').append(bytes);
}

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

bool is_utf8(std::string_view text) { return find_invalid_utf8(text) == std::string_view::npos; }

std::string as_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Character next = decode_utf8(bytes);
    if (next.state == Utf8Character::State::valid) text += bytes.substr(0, next.bytes);
    bytes.remove_prefix(next.bytes);
  }
  return text;
}

const std::filesystem::path& scratch_folder() {
  static const struct Folder {
    std::filesystem::path path;

    Folder() {
      std::string name = std::filesystem::temp_directory_path() / "yoke-fuzz-XXXXXX";
      check(::mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
      path = name;
    }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } kFolder;
  return kFolder.path;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  ::unlink(path.c_str());  // Some file systems write a truncated file out at once.
  check((std::ofstream(path, std::ios::binary) << bytes << std::flush).good(), "a temporary file can be written");
}

}  // namespace yoke::fuzz

// What a fuzz target provides, and what it may use. Each is linked with one of two drivers: libFuzzer, or the seeded
// mutator of the ordinary build.
//
// Many inputs have two parts, a JSON document and free bytes, with a zero byte between them. Both drivers also mutate
// such a document as a tree, which reaches deeper than changing its bytes.
#pragma once

#include <filesystem>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace yoke::fuzz {

// A target defines these three. An Error that leaves `exercise` is a refusal, which is a proper end for any input
// but a seed. Every other exception is a finding.
void exercise(std::string_view input);
std::vector<std::string> seeds();
std::vector<std::string> dictionary();

// Returns false for a refusal.
template <class Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Aborts unless `property` holds.
void check(bool holds, std::string_view property, std::source_location where = std::source_location::current());

struct Parts {
  std::string_view document, bytes;
};
Parts split(std::string_view input);
std::string join(std::string_view document, std::string_view bytes);

// The words of `text`, which has white space between them.
std::vector<std::string> words_of(std::string_view text);

bool is_utf8(std::string_view text);
// Without the bytes that are not part of a character.
std::string as_utf8(std::string_view bytes);

// Of this process alone, and removed when it exits.
const std::filesystem::path& scratch_folder();
// Without OutputFile's wait for the disk.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace yoke::fuzz

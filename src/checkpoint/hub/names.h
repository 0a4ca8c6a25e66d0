// The names of things on a hub. All of them end up in paths of the cache, so each is checked where it comes in.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace yoke::hub {

struct ModelId {
  std::string repository;  // "org/name".
  std::string revision;    // A branch, a tag or a commit.
};

// Reads "org/name" or "org/name@revision".
std::optional<ModelId> parse_model_id(std::string_view text);

// Whether `path` is relative, printable and cannot lead out of the folder that it is joined to.
bool stays_inside(std::string_view path);

// Lower-case hexadecimal digests. Commits and git objects are named by their SHA-1.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace yoke::hub

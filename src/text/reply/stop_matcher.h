#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// Ends a stream of text before the first stop string to be completed (the longest, if several end together), however
// the stream is cut. In a chat, give it the content events only, so that reasoning and calls cannot trip it.
class StopMatcher {
 public:
  // Empty strings are ignored.
  explicit StopMatcher(const std::vector<std::string>& stop_strings);

  // The text that is now known to come before any stop string. Nothing, once one has matched.
  std::string push(std::string_view text);
  // What is still held back because it might have begun a stop string. The matcher then starts afresh, unless it has
  // matched.
  std::string finish();
  // The stop string that ended the stream.
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  struct Pattern {
    std::string text;
    std::vector<uint32_t> border;  // For each prefix, the length of the longest shorter one that ends it.
    size_t progress = 0;           // How much of `text` the stream ends with.

    void advance(char byte);
  };

  std::vector<Pattern> patterns_;
  std::string held_;
  std::optional<std::string> matched_;
};

}  // namespace yoke

#include "text/reply/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace yoke {

// The Knuth-Morris-Pratt step.
void StopMatcher::Pattern::advance(char byte) {
  while (progress > 0 && text[progress] != byte) progress = border[progress - 1];
  if (text[progress] == byte) ++progress;
}

StopMatcher::StopMatcher(const std::vector<std::string>& stop_strings) {
  for (const std::string& text : stop_strings) {
    if (text.empty()) continue;
    Pattern pattern{text, {0}};
    for (size_t i = 1; i < text.size(); ++i) {
      pattern.advance(text[i]);
      pattern.border.push_back(pattern.progress);
    }
    pattern.progress = 0;
    patterns_.push_back(std::move(pattern));
  }
}

std::string StopMatcher::push(std::string_view text) {
  if (matched_) return {};
  for (const char byte : text) {
    held_ += byte;
    for (Pattern& pattern : patterns_) {
      pattern.advance(byte);
      if (pattern.progress < pattern.text.size()) continue;
      if (!matched_ || pattern.text.size() > matched_->size()) matched_ = pattern.text;
    }
    if (matched_) {
      held_.resize(held_.size() - matched_->size());
      return std::exchange(held_, {});
    }
  }
  size_t doubtful = 0;
  for (const Pattern& pattern : patterns_) doubtful = std::max(doubtful, pattern.progress);
  std::string clear = held_.substr(0, held_.size() - doubtful);
  held_.erase(0, clear.size());
  return clear;
}

std::string StopMatcher::finish() {
  for (Pattern& pattern : patterns_) pattern.progress = 0;
  return std::exchange(held_, {});
}

}  // namespace yoke

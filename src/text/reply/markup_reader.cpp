#include "text/reply/markup_reader.h"

#include <algorithm>
#include <bitset>

namespace yoke {
namespace {

// Bounds what is held back and read again.
constexpr size_t kMaxBlanks = 64;

enum class Fit { no, so_far, yes };

Fit fit(std::string_view text, std::string_view marker, size_t& bytes) {
  bytes = 0;
  for (const char wanted : marker) {
    if (wanted == '~') {
      bytes += std::min(text.substr(bytes, kMaxBlanks).find_first_not_of(kBlanks),
                        std::min(text.size() - bytes, kMaxBlanks));
    } else if (bytes == text.size()) {
      return Fit::so_far;
    } else if (text[bytes++] != wanted) {
      return Fit::no;
    }
  }
  return Fit::yes;
}

}  // namespace

void MarkupReader::append(std::string_view text) {
  text_.erase(0, position_).append(text);
  position_ = 0;
}

void MarkupReader::close(bool was_cut) { state_ = was_cut ? State::cut : State::ended; }

bool MarkupReader::skip_blanks() {
  position_ = std::min(text_.find_first_not_of(kBlanks, position_), text_.size());
  return position_ < text_.size();
}

bool MarkupReader::waits_on(std::string_view beginning) const {
  if (state_ == State::open) return true;
  if (state_ == State::cut) return !trim_blanks(beginning).empty();
  return beginning.find_first_of(">]") != std::string_view::npos;
}

MarkupReader::Match MarkupReader::match(std::string_view text, const Markers& markers) const {
  for (size_t i = 0; i < markers.size(); ++i) {
    size_t bytes = 0;
    const Fit result = fit(text, markers[i], bytes);
    if (result == Fit::yes) return {static_cast<int>(i), bytes};
    if (result == Fit::so_far && waits_on(text)) return {kWait};
  }
  return {kNone};
}

int MarkupReader::take(const Markers& markers) {
  const Match found = match(rest(), markers);
  skip(found.bytes);
  return found.marker;
}

MarkupReader::Stretch MarkupReader::read_until(const Markers& markers) {
  std::bitset<256> begins_marker;
  for (const std::string& marker : markers) begins_marker.set(static_cast<unsigned char>(marker[0]));
  const std::string_view text = rest();
  for (size_t i = 0; i < text.size(); ++i) {
    if (!begins_marker[static_cast<unsigned char>(text[i])]) continue;
    if (const int marker = match(text.substr(i), markers).marker; marker != kNone) {
      skip(i);
      return {text.substr(0, i), marker};
    }
  }
  skip(text.size());
  return {text, kWait};
}

}  // namespace yoke

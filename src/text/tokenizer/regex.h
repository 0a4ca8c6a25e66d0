#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/range.h"

struct pcre2_real_code_8;

namespace yoke {

class Setting;

// A compiled pattern. It searches valid UTF-8 only, and may do so from several threads.
class Regex {
 public:
  explicit Regex(std::string_view pcre2_pattern);
  static Regex literal(std::string_view text);
  // From a tokenizer.json's {"String": ...} or {"Regex": ...}.
  static Regex from_setting(const Setting& pattern);
  static bool is_valid(std::string_view pcre2_pattern);

  std::optional<Range> find(std::string_view text, size_t from = 0) const;

  // Calls visit(Range, bool is_match) for the matches and the gaps between them, in order. A gap is never empty.
  template <class Visit>
  void partition(std::string_view text, Visit visit) const {
    size_t done = 0;
    for (auto match = find(text); match; match = find_after(text, done)) {
      if (match->begin > done) visit(Range{done, match->begin}, false);
      visit(*match, true);
      done = match->end;
    }
    if (done < text.size()) visit(Range{done, text.size()}, false);
  }

 private:
  // The next match, other than an empty one right at the end of the previous.
  std::optional<Range> find_after(std::string_view text, size_t previous_end) const;

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace yoke

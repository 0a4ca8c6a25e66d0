#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace yoke::jinja {
namespace {

enum class Case { lower, upper, title };

constexpr char32_t kSharpS = 0xDF, kDottedCapitalI = 0x130, kDotAbove = 0x307, kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

utf8proc_category_t category(char32_t c) { return utf8proc_category(static_cast<int32_t>(c)); }
bool is_between(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  return category(c) >= first && category(c) <= last;
}

bool is_lower_character(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_LL || (category(c) != UTF8PROC_CATEGORY_LT && utf8proc_islower(c) != 0);
}
bool is_upper_character(char32_t c) { return category(c) == UTF8PROC_CATEGORY_LU || utf8proc_isupper(c) != 0; }
bool is_cased(char32_t c) {
  return is_lower_character(c) || is_upper_character(c) || category(c) == UTF8PROC_CATEGORY_LT;
}

bool is_case_ignorable(char32_t c) {
  const utf8proc_category_t kind = category(c);
  return std::u32string_view(U"'.:\u00B7\u2018\u2019").find(c) != kNotFound || kind == UTF8PROC_CATEGORY_MN ||
         kind == UTF8PROC_CATEGORY_ME || kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_LM ||
         kind == UTF8PROC_CATEGORY_SK;
}

bool ends_word(Text text, size_t offset) {
  size_t before = offset, after = text.next(offset);
  while (before > 0 && is_case_ignorable(text.code_point(text.previous(before)))) before = text.previous(before);
  while (after < text.size() && is_case_ignorable(text.code_point(after))) after = text.next(after);
  return before > 0 && is_cased(text.code_point(text.previous(before))) &&
         (after == text.size() || !is_cased(text.code_point(after)));
}

void append_in_case(TextBuilder& out, Text text, size_t offset, Case wanted) {
  const char32_t c = text.code_point(offset);
  const bool literal = text.literal[offset];
  if (wanted == Case::lower) {
    out.append_code_point(c == kCapitalSigma && ends_word(text, offset) ? kFinalSigma : utf8proc_tolower(c), literal);
    if (c == kDottedCapitalI) out.append_code_point(kDotAbove, literal);
    return;
  }
  // Letters that become several in capitals, such as ligatures, are those that case folding takes apart.
  std::array<int32_t, 4> parts{};
  const auto count = utf8proc_decompose_char(c, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  const bool has_title_form = c != kSharpS && category(utf8proc_totitle(c)) == UTF8PROC_CATEGORY_LT;
  if (count < 2 || category(c) == UTF8PROC_CATEGORY_LU || (wanted == Case::title && has_title_form)) {
    out.append_code_point(wanted == Case::upper ? utf8proc_toupper(c) : utf8proc_totitle(c), literal);
    return;
  }
  for (int i = 0; i < count; ++i) {
    const bool capital = wanted == Case::upper || std::none_of(parts.begin(), parts.begin() + i, is_cased);
    out.append_code_point(capital ? utf8proc_toupper(parts[i]) : parts[i], literal);
  }
}

template <class CaseAt>
Text change_case(Arena& arena, Text text, CaseAt case_at) {
  TextBuilder out(arena);
  for (size_t i = 0; i < text.size(); i = text.next(i)) append_in_case(out, text, i, case_at(i));
  return out.text();
}

bool has_only_case(Arena& arena, Text text, bool (*is_wanted)(char32_t)) {
  arena.step(text.size());
  bool found = false;
  for (size_t i = 0; i < text.size(); i = text.next(i)) {
    if (!is_cased(text.code_point(i))) continue;
    if (!is_wanted(text.code_point(i))) return false;
    found = true;
  }
  return found;
}

}  // namespace

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

bool is_space(char32_t c) {
  return c == ' ' || c == '\t' || c == 0x1F || is_line_break(c) || (c > 0x7F && category(c) == UTF8PROC_CATEGORY_ZS);
}

bool is_printable(char32_t c) {
  return (c >= ' ' && c < 0x7F) || is_between(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t c) { return is_between(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t c) { return category(c) == UTF8PROC_CATEGORY_ND; }
bool is_alphanumeric(char32_t c) { return is_letter(c) || is_between(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_lower(Arena& arena, Text text) { return has_only_case(arena, text, is_lower_character); }
bool is_upper(Arena& arena, Text text) { return has_only_case(arena, text, is_upper_character); }

Text to_lower(Arena& arena, Text text) {
  return change_case(arena, text, [](size_t) { return Case::lower; });
}

Text to_upper(Arena& arena, Text text) {
  return change_case(arena, text, [](size_t) { return Case::upper; });
}

Text to_title(Arena& arena, Text text) {
  return change_case(arena, text, [&](size_t offset) {
    return offset > 0 && is_cased(text.code_point(text.previous(offset))) ? Case::lower : Case::title;
  });
}

Text capitalize(Arena& arena, Text text) {
  return change_case(arena, text, [](size_t offset) { return offset > 0 ? Case::lower : Case::title; });
}

}  // namespace yoke::jinja

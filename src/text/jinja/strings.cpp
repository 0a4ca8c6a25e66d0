#include "text/jinja/strings.h"

#include <algorithm>

#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

// The bytes of the first or last white-space character; empty if there is none.
Range find_space(Arena& arena, Text text, Side from) {
  size_t offset = from == Side::left ? 0 : text.size();
  while (from == Side::left ? offset < text.size() : offset > 0) {
    arena.scan(8);
    const size_t at = from == Side::left ? offset : text.previous(offset);
    if (is_space(text.code_point(at))) return {at, text.next(at)};
    offset = from == Side::left ? text.next(offset) : at;
  }
  return {};
}

Range find_separator(Arena& arena, Text text, Text separator, Side from) {
  const size_t at = from == Side::left ? find_first(arena, text, separator) : find_last(arena, text, separator);
  return at == kNotFound ? Range{} : Range{at, at + separator.size()};
}

}  // namespace

Text strip(Arena& arena, Text text, const Value& characters, Side side) {
  const auto is_stripped = [&](size_t offset) {
    arena.scan(8);
    if (characters.is(Kind::none)) return is_space(text.code_point(offset));
    return find_first(arena, characters.as_text(), text.between(offset, text.next(offset))) != kNotFound;
  };
  size_t begin = 0, end = text.size();
  while (side != Side::right && begin < end && is_stripped(begin)) begin = text.next(begin);
  while (side != Side::left && begin < end && is_stripped(text.previous(end))) end = text.previous(end);
  return text.between(begin, end);
}

Items split(Arena& arena, Text text, const Value& separator, Integer limit, Side from) {
  const bool at_spaces = separator.is(Kind::none);
  if (!at_spaces && separator.as_text().empty()) fail("cannot split at an empty separator");
  ListBuilder pieces(arena);
  for (;; --limit) {
    if (at_spaces) text = strip(arena, text, separator, from);
    if (limit == 0) break;
    const Range cut =
        at_spaces ? find_space(arena, text, from) : find_separator(arena, text, separator.as_text(), from);
    if (cut.empty()) break;
    const Text before = text.between(0, cut.begin), after = text.from(cut.end);
    pieces.append(from == Side::left ? before : after);
    text = from == Side::left ? after : before;
  }
  if (!at_spaces || !text.empty()) pieces.append(text);
  if (from == Side::right) std::reverse(pieces.items().begin(), pieces.items().end());
  return pieces.items();
}

Text replace(Arena& arena, Text text, Text old, Text replacement, Integer limit) {
  TextBuilder out(arena);
  size_t copied = 0;
  for (size_t begin = 0; limit != 0; --limit) {
    const size_t found = find_first(arena, text, old, begin);
    if (found == kNotFound) break;
    arena.step();
    out.append(text.between(copied, found));
    out.append(replacement);
    copied = found + old.size();
    if (found == text.size()) break;
    begin = old.empty() ? text.next(found) : copied;
  }
  out.append(text.from(copied));
  return out.text();
}

Items split_lines(Arena& arena, Text text, bool keep_ends) {
  arena.scan(4 * text.size());
  ListBuilder lines(arena);
  size_t begin = 0;
  for (size_t i = 0; i < text.size();) {
    const size_t next = text.bytes.substr(i).starts_with("\r\n") ? i + 2 : text.next(i);
    if (is_line_break(text.code_point(i))) {
      lines.append(text.between(begin, keep_ends ? next : i));
      begin = next;
    }
    i = next;
  }
  if (begin < text.size()) lines.append(text.from(begin));
  return lines.items();
}

Text pad(Arena& arena, Text text, Integer width, Text fill, Side side) {
  if (count_characters(arena, fill) != 1) fail("the fill must be exactly one character");
  const Integer missing = width - static_cast<Integer>(count_characters(arena, text));
  if (missing <= 0) return text;
  const Integer left = side == Side::both ? missing / 2 + (missing & width & 1) : side == Side::left ? missing : 0;
  TextBuilder out(arena);
  out.append_repeated(fill, left);
  out.append(text);
  out.append_repeated(fill, missing - left);
  return out.text();
}

Text escape_html(Arena& arena, Text text) {
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  arena.scan(4 * text.size());
  TextBuilder out(arena);
  size_t copied = 0;
  for (size_t i = 0; (i = text.bytes.find_first_of(kSpecial, copied)) != kNotFound; copied = i + 1) {
    out.append(text.between(copied, i));
    out.append(kEntities[kSpecial.find(text.bytes[i])], text.literal[i]);
  }
  out.append(text.from(copied));
  return out.text();
}

size_t character_offset(Arena& arena, Text text, Integer index) {
  const size_t start = index < 0 ? text.size() : 0;
  size_t offset = start;
  for (; index > 0 && offset < text.size(); --index) offset = text.next(offset);
  for (; index < 0 && offset > 0; ++index) offset = text.previous(offset);
  arena.scan(2 * (std::max(offset, start) - std::min(offset, start)));
  return index == 0 ? offset : kNotFound;
}

}  // namespace yoke::jinja

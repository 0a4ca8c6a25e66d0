#include "text/jinja/text.h"

#include <algorithm>
#include <string>

#include "base/utf8.h"

namespace yoke::jinja {
namespace {

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

char32_t Text::code_point(size_t offset) const {
  const auto first = static_cast<unsigned char>(bytes[offset]);
  return first < 0x80 ? first : decode_utf8(bytes.substr(offset)).code_point;
}

size_t Text::next(size_t offset) const {
  for (++offset; offset < size() && continues_character(bytes[offset]);) ++offset;
  return offset;
}

size_t Text::previous(size_t offset) const {
  for (--offset; offset > 0 && continues_character(bytes[offset]);) --offset;
  return offset;
}

void TextBuilder::reserve(size_t more) {
  const size_t size = text_.size();
  arena_.check_string_size(size + more);
  arena_.step();
  if (size + more > capacity_) {
    capacity_ = std::max(size + more, 2 * size);
    bytes_ = arena_.allocate<char>(capacity_).data();
    literal_ = arena_.allocate<bool>(capacity_).data();
    std::copy_n(text_.bytes.data(), size, bytes_);
    std::copy_n(text_.literal, size, literal_);
  }
  text_ = {{bytes_, size + more}, literal_};
}

void TextBuilder::append(Text text) {
  if (text.empty()) return;
  const size_t end = text_.size();
  if (end == 0) {
    arena_.check_string_size(text.size());
    text_ = text;
    return;
  }
  reserve(text.size());
  std::copy_n(text.bytes.data(), text.size(), bytes_ + end);
  std::copy_n(text.literal, text.size(), literal_ + end);
}

void TextBuilder::append(std::string_view bytes, bool literal) {
  if (bytes.empty()) return;
  const size_t end = text_.size();
  reserve(bytes.size());
  std::copy_n(bytes.data(), bytes.size(), bytes_ + end);
  std::fill_n(literal_ + end, bytes.size(), literal);
}

void TextBuilder::append_code_point(char32_t code_point, bool literal) {
  std::string bytes;
  append_utf8(bytes, code_point);
  append(bytes, literal);
}

void TextBuilder::append_repeated(Text text, uint64_t times) {
  if (text.empty()) return;
  arena_.check_string_size(times > SIZE_MAX / text.size() ? SIZE_MAX : times * text.size());
  for (uint64_t i = 0; i < times; ++i) append(text);
}

Text make_text(Arena& arena, std::string_view bytes, bool literal) {
  TextBuilder out(arena);
  out.append(bytes, literal);
  return out.text();
}

Text concatenate(Arena& arena, Text head, Text tail) {
  arena.check_string_size(head.size() + tail.size());
  const std::span bytes = arena.concatenate<char>(head.bytes, tail.bytes);
  return {{bytes.data(), bytes.size()},
          arena.concatenate<bool>({head.literal, head.size()}, {tail.literal, tail.size()}).data()};
}

size_t count_characters(Arena& arena, Text text) {
  arena.scan(text.size());
  return text.size() - std::count_if(text.bytes.begin(), text.bytes.end(), continues_character);
}

// Both searches pay for every comparison, since a needle that nearly matches everywhere takes quadratic time.
size_t find_first(Arena& arena, Text text, Text needle, size_t begin) {
  if (needle.empty()) return begin;
  while (begin + needle.size() <= text.size()) {
    const size_t candidate = std::min(text.bytes.find(needle.bytes[0], begin), text.size());
    arena.scan((candidate - begin) / 4 + needle.size() + 8);
    if (text.bytes.substr(candidate).starts_with(needle.bytes)) return candidate;
    begin = candidate + 1;
  }
  return kNotFound;
}

size_t find_last(Arena& arena, Text text, Text needle) {
  if (needle.empty()) return text.size();
  for (size_t end = text.size(); end >= needle.size(); --end) {
    const bool is_candidate = text.bytes[end - 1] == needle.bytes.back();
    arena.scan(is_candidate ? needle.size() + 8 : 2);
    if (is_candidate && text.bytes.substr(0, end).ends_with(needle.bytes)) return end - needle.size();
  }
  return kNotFound;
}

MarkedText to_marked_text(Text text) {
  MarkedText result{std::string(text.bytes), {}};
  const bool* const end = text.literal + text.size();
  for (const bool* run = std::find(text.literal, end, true); run != end;) {
    const bool* const run_end = std::find(run, end, false);
    result.literal.push_back({static_cast<size_t>(run - text.literal), static_cast<size_t>(run_end - text.literal)});
    run = std::find(run_end, end, true);
  }
  return result;
}

}  // namespace yoke::jinja

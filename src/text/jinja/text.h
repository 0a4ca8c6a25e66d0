#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "text/jinja/arena.h"
#include "text/marked_text.h"

namespace yoke::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

// A view of valid UTF-8 with a mark beside each byte: true where the byte came from the request.
struct Text {
  std::string_view bytes;
  const bool* literal = nullptr;

  size_t size() const { return bytes.size(); }
  bool empty() const { return bytes.empty(); }
  Text between(size_t begin, size_t end) const { return {bytes.substr(begin, end - begin), literal + begin}; }
  Text from(size_t begin) const { return between(begin, size()); }

  // These take and give the byte offsets of characters.
  char32_t code_point(size_t offset) const;
  size_t next(size_t offset) const;
  size_t previous(size_t offset) const;
};

class TextBuilder {
 public:
  explicit TextBuilder(Arena& arena) : arena_(arena) {}

  void append(Text text);
  void append(std::string_view bytes, bool literal = false);
  void append_code_point(char32_t code_point, bool literal);
  void append_repeated(Text text, uint64_t times);
  Text text() const { return text_; }

 private:
  void reserve(size_t more);

  Arena& arena_;
  Text text_;
  // Storage of our own, which `text_` views. Until a second piece comes, it views the first one instead.
  char* bytes_ = nullptr;
  bool* literal_ = nullptr;
  size_t capacity_ = 0;
};

Text make_text(Arena& arena, std::string_view bytes, bool literal = false);
Text concatenate(Arena& arena, Text head, Text tail);
size_t count_characters(Arena& arena, Text text);

// Byte offsets of the first and the last occurrence, or kNotFound.
size_t find_first(Arena& arena, Text text, Text needle, size_t begin = 0);
size_t find_last(Arena& arena, Text text, Text needle);

MarkedText to_marked_text(Text text);

}  // namespace yoke::jinja

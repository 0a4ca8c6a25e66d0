#include "text/tokenizer/unicode.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/utf8.h"

namespace yoke {
namespace {

struct CodePoints {
  char32_t first, last;
};

// The characters newer than Unicode 9 that have a decomposition or a combining class.
constexpr auto kUnknownToNormalization = std::to_array<CodePoints>(
    {{0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
     {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ADD},   {0x1AE0, 0x1AEB},
     {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},
     {0x105C9, 0x105C9}, {0x105E4, 0x105E4}, {0x10781, 0x10785}, {0x10787, 0x107B0}, {0x107B2, 0x107BA},
     {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF},
     {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11383, 0x11383},
     {0x11385, 0x11385}, {0x1138E, 0x1138E}, {0x11391, 0x11391}, {0x113C5, 0x113C5}, {0x113C7, 0x113C8},
     {0x113CE, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11938, 0x11938}, {0x1193D, 0x1193E},
     {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
     {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x16121, 0x16128},
     {0x1612F, 0x1612F}, {0x16D68, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E06D},
     {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
     {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5},
     {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}});

bool is_unknown_to_normalization(char32_t code_point) {
  const auto* range = std::ranges::lower_bound(kUnknownToNormalization, code_point, {}, &CodePoints::last);
  return range != kUnknownToNormalization.end() && range->first <= code_point;
}

std::optional<char32_t> compose_pair(char32_t starter, char32_t next) {
  std::array pair = {static_cast<utf8proc_int32_t>(starter), static_cast<utf8proc_int32_t>(next)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1 || is_unknown_to_normalization(pair[0])) return {};
  return pair[0];
}

// Normalises a stretch of text. utf8proc's own routine would lose the origins, and sorts marks in quadratic time.
class Stretch {
 public:
  explicit Stretch(NormalForm form) : form_(form) {}

  void add(char32_t code_point, char origin) {
    if (is_unknown_to_normalization(code_point)) return characters_.push_back({code_point, 0, origin});
    std::array<utf8proc_int32_t, 32> parts;  // The longest decomposition, U+FDFA's, has 18.
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form_.compatibility ? UTF8PROC_COMPAT : 0));
    const auto count = utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
    for (const utf8proc_int32_t part : std::span(parts).first(count)) {
      const auto combining_class = static_cast<uint8_t>(utf8proc_get_property(part)->combining_class);
      characters_.push_back({static_cast<char32_t>(part), combining_class, origin});
    }
  }

  void flush(TracedText& output) {
    if (characters_.empty()) return;
    // The start of the input stays the start, whichever mark is sorted there.
    const char first = characters_[0].origin & kFromFirstCharacter;
    sort_marks();
    characters_[0].origin |= first;
    if (form_.composed) compose();
    for (const Character& character : characters_) {
      append_utf8(output.text, character.code_point);
      output.origins.resize(output.text.size(), character.origin);
    }
    characters_.clear();
  }

 private:
  struct Character {
    char32_t code_point;
    uint8_t combining_class;  // 0 for a starter.
    char origin;
  };

  void sort_marks() {
    for (auto begin = characters_.begin(); begin != characters_.end();) {
      const auto end = std::ranges::find(begin, characters_.end(), 0, &Character::combining_class);
      if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, &Character::combining_class);
      begin = end == characters_.end() ? end : end + 1;
    }
  }

  void compose() {
    Character* starter = nullptr;
    size_t kept = 0;
    for (const Character character : characters_) {
      const bool reaches_starter =
          starter != nullptr &&
          (starter == &characters_[kept - 1] || characters_[kept - 1].combining_class < character.combining_class);
      if (const auto composed =
              reaches_starter ? compose_pair(starter->code_point, character.code_point) : std::nullopt) {
        starter->code_point = *composed;
        starter->origin |= character.origin;
        continue;
      }
      if (character.combining_class == 0) starter = &characters_[kept];
      characters_[kept++] = character;
    }
    characters_.resize(kept);
  }

  NormalForm form_;
  std::vector<Character> characters_;
};

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

std::string_view first_character(std::string_view text) { return text.substr(0, decode_utf8(text).bytes); }

std::string_view last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while ((text[begin] & 0xC0) == 0x80) --begin;
  return text.substr(begin);
}

bool is_white_space(std::string_view character) {
  const char32_t c = decode_utf8(character).code_point;
  return (c >= 0x09 && c <= 0x0D) || c == 0x20 || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

bool is_word_character(std::string_view character) {
  static const Regex kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return kWord.find(character).has_value();
}

}  // namespace

TracedText to_normal_form(TracedView input, NormalForm form) {
  const std::string_view text = input.text;
  TracedText output;
  Stretch stretch(form);
  for (size_t offset = 0; offset < text.size();) {
    // ASCII never joins what precedes it, so only the last character of a run can change.
    size_t end = offset;
    while (end < text.size() && is_ascii(text[end])) ++end;
    if (end > offset) {
      stretch.flush(output);
      output.append(input.slice({offset, end - 1}));
      offset = end - 1;
    }
    const Utf8Character character = decode_utf8(text.substr(offset));
    stretch.add(character.code_point, input.origins[offset]);
    offset += character.bytes;
  }
  stretch.flush(output);
  return output;
}

size_t leading_white_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(rest)) rest.remove_prefix(first_character(rest).size());
  return text.size() - rest.size();
}

size_t trailing_white_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(last_character(rest))) rest.remove_suffix(last_character(rest).size());
  return text.size() - rest.size();
}

bool starts_with_word_character(std::string_view text) {
  return !text.empty() && is_word_character(first_character(text));
}

bool ends_with_word_character(std::string_view text) {
  return !text.empty() && is_word_character(last_character(text));
}

Regex digit_regex() { return Regex(R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])"); }

Regex punctuation_regex() {
  constexpr std::string_view kNewerThanUnicode8 =
      R"(\x{61D}\x{9FD}\x{A76}\x{C77}\x{C84}\x{1B4E}-\x{1B4F}\x{1B7D}-\x{1B7F}\x{2E43}-\x{2E4F}\x{2E52}-\x{2E5D})"
      R"(\x{10D6E}\x{10EAD}\x{10F55}-\x{10F59}\x{10F86}-\x{10F89}\x{113D4}-\x{113D5}\x{113D7}-\x{113D8})"
      R"(\x{1144B}-\x{1144F}\x{1145A}-\x{1145B}\x{1145D}\x{11660}-\x{1166C}\x{116B9}\x{1183B}\x{11944}-\x{11946})"
      R"(\x{119E2}\x{11A3F}-\x{11A46}\x{11A9A}-\x{11A9C}\x{11A9E}-\x{11AA2}\x{11B00}-\x{11B09}\x{11BE1})"
      R"(\x{11C41}-\x{11C45}\x{11C70}-\x{11C71}\x{11EF7}-\x{11EF8}\x{11F43}-\x{11F4F}\x{11FFF}\x{12FF1}-\x{12FF2})"
      R"(\x{16D6D}-\x{16D6F}\x{16E97}-\x{16E9A}\x{16FE2}\x{1E5FF}\x{1E95E}-\x{1E95F})";
  // ASCII's symbols count as well, as do two characters that were punctuation then.
  return Regex(fmt::format(R"([$+<=>^`|~\x{{166D}}\x{{111C9}}]|(?![{}])\p{{P}})", kNewerThanUnicode8));
}

}  // namespace yoke

#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <new>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/oniguruma.h"
#include "text/tokenizer/tokenizer_file.h"

namespace yoke {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> own(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

pcre2_code* compile(std::string_view pattern, int& error) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  PCRE2_SIZE offset = 0;
  return pcre2_compile(code_units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset,
                       context.get());
}

// What one thread needs to search.
class Matcher {
 public:
  std::optional<Range> find(const pcre2_code* code, std::string_view text, size_t from) {
    // Enough for a pattern to back out of the whole text many times over, but not for exponential backtracking.
    // PCRE2 counts afresh at each starting position, so the fixed part is what one character may cost.
    const size_t steps = 100'000 + 64 * (text.size() - from);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(std::min<size_t>(steps, UINT32_MAX)));
    const auto search = [&] {
      return pcre2_match(code, code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    int result = search();
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
      // Only a repeated group needs stack for each repetition. The pages are reserved, and touched on demand.
      const size_t bytes = (size_t{1} << 20) + 128 * (text.size() - from);
      const auto stack = own(pcre2_jit_stack_create(bytes, bytes, nullptr), pcre2_jit_stack_free);
      pcre2_jit_stack_assign(context_.get(), nullptr, stack.get());
      result = search();
      pcre2_jit_stack_assign(context_.get(), nullptr, nullptr);
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) {
      fail("a pattern in tokenizer.json backtracks too much on this text ({}); simplify the pattern",
           error_text(result));
    }
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return Range{offsets[0], offsets[1]};
  }

 private:
  Owned<pcre2_match_data> data_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

}  // namespace

Regex::Regex(std::string_view pcre2_pattern) {
  int error = 0;
  code_.reset(compile(pcre2_pattern, error), pcre2_code_free);
  if (!code_) fail("{}", error_text(error));
  // Where executable memory is denied this fails, and the interpreter finds the same matches.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c > 0 && c < 0x7F && std::ispunct(c) != 0) escaped += '\\';
    escaped += c;
  }
  return Regex(escaped);
}

Regex Regex::from_setting(const Setting& pattern) {
  const std::optional<Setting> string = pattern.find("String");
  const Setting source = string ? *string : pattern["Regex"];
  const std::string text = source.text();
  try {
    return string ? literal(text) : Regex(pcre2_from_oniguruma(text));
  } catch (const Error& error) {
    source.refuse(fmt::format("a usable pattern ({})", error.what()));
  }
}

bool Regex::is_valid(std::string_view pcre2_pattern) {
  int error = 0;
  return Owned<pcre2_code>(compile(pcre2_pattern, error), pcre2_code_free) != nullptr;
}

std::optional<Range> Regex::find(std::string_view text, size_t from) const {
  thread_local Matcher matcher;
  return matcher.find(code_.get(), text, from);
}

std::optional<Range> Regex::find_after(std::string_view text, size_t previous_end) const {
  if (previous_end == text.size()) return std::nullopt;
  const std::optional<Range> match = find(text, previous_end);
  if (!match || match->end > previous_end) return match;
  return find(text, previous_end + decode_utf8(text.substr(previous_end)).bytes);
}

}  // namespace yoke

#include "text/jinja/printing.h"

#include <cmath>
#include <string>

#include "text/jinja/comparison.h"
#include "text/jinja/dict.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

// Like Python, fmt writes the shortest digits that read back exactly, with an exponent below 1e-4 and from 1e16.
std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  std::string digits = fmt::format("{}", value);
  if (digits.find_first_not_of("-0123456789") == kNotFound) digits += ".0";
  return digits;
}

// `escape` gives the spelling of a character, or nothing if it stands for itself.
template <class Escape>
void append_quoted(Arena& arena, TextBuilder& out, Text text, std::string_view quote, Escape escape) {
  arena.scan(4 * text.size());
  out.append(quote);
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); i = text.next(i)) {
    const std::string spelling = escape(text.code_point(i));
    if (spelling.empty()) continue;
    out.append(text.between(copied, i));
    out.append(spelling, text.literal[i]);
    copied = text.next(i);
  }
  out.append(text.from(copied));
  out.append(quote);
}

class ReprWriter {
 public:
  ReprWriter(Arena& arena, TextBuilder& out) : arena_(arena), out_(out) {}

  void write(const Value& value, size_t depth) {
    switch (value.kind()) {
      case Kind::undefined:
        return out_.append("Undefined");
      case Kind::none:
        return out_.append("None");
      case Kind::boolean:
        return out_.append(value.is_true() ? "True" : "False");
      case Kind::integer:
        return out_.append(fmt::format("{}", value.as_integer()));
      case Kind::real:
        return out_.append(float_repr(value.as_real()));
      case Kind::string:
        return write_string(value);
      case Kind::list:
        return write_items("[", {}, value.items(), "]", depth);
      case Kind::tuple:
        return write_items("(", {}, value.items(), value.items().size() == 1 ? ",)" : ")", depth);
      case Kind::view:
        out_.append(value.type_name());
        return write_items("([", {}, value.items(), "])", depth);
      case Kind::dict:
        return write_items("{", value.entries().keys(), value.entries().values(), "}", depth);
      case Kind::name_space:
        return write_items("<Namespace {", value.entries().keys(), value.entries().values(), "}>", depth);
      default:
        fail("printing {} is not supported", value.describe());
    }
  }

 private:
  void write_string(const Value& value) {
    const Text text = value.as_text();
    const bool double_quoted = text.bytes.find('\'') != kNotFound && text.bytes.find('"') == kNotFound;
    if (value.is_markup()) out_.append("Markup(");
    append_quoted(arena_, out_, text, double_quoted ? "\"" : "'", [&](uint32_t c) -> std::string {
      if (c == '\\' || (c == '\'' && !double_quoted)) return {'\\', static_cast<char>(c)};
      if (is_printable(c)) return {};
      if (c == '\n' || c == '\r' || c == '\t') return c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
      if (c <= 0xFF) return fmt::format("\\x{:02x}", c);
      return c <= 0xFFFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
    });
    if (value.is_markup()) out_.append(")");
  }

  void write_items(std::string_view open, Items keys, Items values, std::string_view close, size_t depth) {
    check_value_nesting(depth);
    out_.append(open);
    for (size_t i = 0; i < values.size(); ++i) {
      if (i > 0) out_.append(", ");
      if (!keys.empty()) {
        write(keys[i], depth + 1);
        out_.append(": ");
      }
      write(values[i], depth + 1);
    }
    out_.append(close);
  }

  Arena& arena_;
  TextBuilder& out_;
};

class JsonWriter {
 public:
  JsonWriter(Arena& arena, TextBuilder& out, const JsonStyle& style) : arena_(arena), out_(out), style_(style) {}

  void write(const Value& value, size_t depth) {
    if (value.is(Kind::string)) return write_string(value.as_text());
    if (value.is(Kind::list) || value.is(Kind::tuple)) return write_items("[", {}, value.items(), "]", depth);
    if (value.is(Kind::dict)) return write_items("{", value.entries().keys(), value.entries().values(), "}", depth);
    out_.append(scalar(value));
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (value.is(Kind::integer)) return fmt::format("{}", value.as_integer());
    if (!value.is(Kind::real)) fail("cannot write {} as JSON", value.describe());
    const double number = value.as_real();
    if (std::isfinite(number)) return float_repr(number);
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(Text text) {
    append_quoted(arena_, out_, text, "\"", [&](uint32_t c) -> std::string {
      if (c == '"' || c == '\\') return {'\\', static_cast<char>(c)};
      if (c >= ' ' && (c < 0x7F || !style_.ensure_ascii)) return {};
      if (const size_t i = std::u32string_view(U"\b\f\n\r\t").find(c); i != kNotFound) return {'\\', "bfnrt"[i]};
      if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
    });
  }

  void start_line(size_t depth) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(*style_.indent, depth);
  }

  void write_items(std::string_view open, Items keys, Items values, std::string_view close, size_t depth) {
    check_value_nesting(depth);
    const auto order = style_.sort_keys ? sorted_order(arena_, keys, false) : std::span<const size_t>();
    out_.append(open);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t at = order.empty() ? i : order[i];
      if (i > 0) out_.append(style_.item_separator);
      start_line(depth + 1);
      if (!keys.empty()) {
        write_string(keys[at].is(Kind::string) ? keys[at].as_text() : make_text(arena_, scalar(keys[at])));
        out_.append(style_.key_separator);
      }
      write(values[at], depth + 1);
    }
    if (!values.empty()) start_line(depth);
    out_.append(close);
  }

  Arena& arena_;
  TextBuilder& out_;
  const JsonStyle& style_;
};

}  // namespace

Text to_text(Arena& arena, const Value& value) {
  if (value.is(Kind::string)) return value.as_text();
  return value.is(Kind::undefined) ? Text() : to_repr(arena, value);
}

Text to_repr(Arena& arena, const Value& value) {
  TextBuilder out(arena);
  ReprWriter(arena, out).write(value, 0);
  return out.text();
}

JsonStyle::JsonStyle(Arena& arena, std::optional<Text> indent_unit)
    : item_separator(make_text(arena, indent_unit ? "," : ", ")),
      key_separator(make_text(arena, ": ")),
      indent(indent_unit) {}

Text to_json(Arena& arena, const Value& value, const JsonStyle& style) {
  TextBuilder out(arena);
  JsonWriter(arena, out, style).write(value, 0);
  return out.text();
}

}  // namespace yoke::jinja

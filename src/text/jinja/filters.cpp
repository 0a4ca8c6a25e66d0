// The filters of strings, numbers and single values.
#include <algorithm>
#include <cmath>
#include <optional>

#include "text/jinja/access.h"
#include "text/jinja/call.h"
#include "text/jinja/formatting.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

Text text_of(const Call& call) { return to_text(call.arena, call.self); }

template <Text (*Change)(Arena&, Text)>
Value changed_subject(const Call& call) {
  return like_self(call, Change(call.arena, to_text(call.arena, subject(call))));
}

// Unlike the method, the filter starts a word only after white space, a hyphen or an opening bracket.
Value title(const Call& call) {
  const Text text = to_text(call.arena, subject(call));
  const auto separates = [&](size_t i) {
    return is_space(text.code_point(i)) || std::string_view("-({[<").find(text.bytes[i]) != kNotFound;
  };
  TextBuilder out(call.arena);
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    while (end < text.size() && separates(end) == separates(begin)) end = text.next(end);
    out.append(to_upper(call.arena, text.between(begin, text.next(begin))));
    out.append(to_lower(call.arena, text.between(text.next(begin), end)));
  }
  return Value::string(out.text());
}

Value with_default(const Call& call) {
  const Arguments arguments(call, {"default_value", "boolean"});
  const bool missing = call.self.is(Kind::undefined) || (arguments.flag(1) && !call.self.is_true());
  return missing ? arguments.get(0, Value::string({})) : call.self;
}

Value trim(const Call& call) {
  return like_self(call, strip(call.arena, text_of(call), Arguments(call, {"chars"}).get(0), Side::both));
}

Value replaced_in_subject(const Call& call) {
  const Arguments arguments(call, {"old", "new", "count"}, 2);
  const Integer limit = arguments.get(2).is(Kind::none) ? -1 : arguments[2].as_integer();
  return Value::string(
      replace(call.arena, text_of(call), to_text(call.arena, arguments[0]), to_text(call.arena, arguments[1]), limit));
}

Value center(const Call& call) {
  const Integer width = Arguments(call, {"width"}).integer(0, 80);
  return like_self(call, pad(call.arena, text_of(call), width, make_text(call.arena, " "), Side::both));
}

// An indent is a string or a number of spaces.
Text indent_unit(Arena& arena, const Value& width) {
  if (width.is(Kind::string)) return width.as_text();
  return pad(arena, {}, width.as_integer(), make_text(arena, " "), Side::left);
}

Value indent(const Call& call) {
  const Arguments arguments(call, {"width", "first", "blank"});
  const Text unit = indent_unit(call.arena, arguments.get(0, Value::integer(4)));
  const Text text = concatenate(call.arena, call.self.as_text(), make_text(call.arena, "\n"));
  const Items lines = split_lines(call.arena, text, false);
  TextBuilder out(call.arena);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Text line = lines[i].as_text();
    if (i > 0) out.append("\n", text.literal[line.bytes.data() - text.bytes.data() - 1]);
    if (i == 0 ? arguments.flag(1) : arguments.flag(2) || !line.empty()) out.append(unit);
    out.append(line);
  }
  return like_self(call, out.text());
}

Value truncate(const Call& call) {
  const Arguments arguments(call, {"length", "killwords", "end", "leeway"});
  const Text end = arguments.has(2) ? arguments[2].as_text() : make_text(call.arena, "...");
  const Integer limit = arguments.integer(0, 255);
  const Integer leeway = arguments.get(3).is(Kind::none) ? 5 : arguments[3].as_integer();
  const Integer kept = limit - static_cast<Integer>(count_characters(call.arena, end));
  if (kept < 0 || leeway < 0) fail("'truncate' needs a length that holds its end, and a leeway of 0 or more");
  if (static_cast<Integer>(length(call.arena, call.self)) <= limit + leeway) return call.self;
  Text text = call.self.as_text();
  text = text.between(0, character_offset(call.arena, text, kept));
  if (!arguments.flag(1)) text = text.between(0, std::min(text.bytes.rfind(' '), text.size()));
  return apply_operator(call.arena, Operator::add, like_self(call, text), Value::string(end));
}

Value format(const Call& call) {
  const Value pattern = like_self(call, text_of(call));
  if (call.keywords.empty()) {
    return format_with_percent(call.arena, pattern, Value::sequence(Kind::tuple, call.positional));
  }
  if (!call.positional.empty()) fail("'format' takes arguments with names or without, not both");
  return format_with_percent(call.arena, pattern, find_function("dict")(call));
}

Value force_escape(const Call& call) {
  return Value::string(escape_html(call.arena, to_text(call.arena, subject(call))), true);
}

Value escape(const Call& call) { return subject(call).is_markup() ? call.self : force_escape(call); }

// The filter of transformers, which unlike Jinja's leaves HTML alone and keeps the order of keys.
Value tojson(const Call& call) {
  const Arguments arguments(call, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style = arguments.get(1).is(Kind::none) ? JsonStyle(call.arena)
                                                    : JsonStyle(call.arena, indent_unit(call.arena, arguments[1]));
  style.ensure_ascii = arguments.flag(0);
  style.sort_keys = arguments.flag(3);
  if (!arguments.get(2).is(Kind::none)) {
    const Items separators = iterate(call.arena, arguments[2]);
    if (separators.size() != 2) fail("'tojson' expects two separators, found {}", separators.size());
    style.item_separator = separators[0].as_text();
    style.key_separator = separators[1].as_text();
  }
  return Value::string(to_json(call.arena, call.self, style));
}

std::string_view number_spelling(const Call& call) {
  call.arena.scan(4 * call.self.as_text().size());
  return strip(call.arena, call.self.as_text(), Value::none(), Side::both).bytes;
}

std::optional<double> real_of(const Call& call) {
  if (call.self.is(Kind::string)) return parse_real(number_spelling(call));
  if (call.self.is_number() || call.self.is(Kind::undefined)) return call.self.as_real();
  return std::nullopt;
}

Value to_real(const Call& call) {
  const Arguments arguments(call, {"default"});
  const std::optional<double> number = real_of(call);
  return number ? Value::real(*number) : arguments.get(0, Value::real(0));
}

Value to_integer(const Call& call) {
  const Arguments arguments(call, {"default", "base"});
  if (call.self.is_integral()) return Value::integer(call.self.as_integer());
  if (call.self.is(Kind::string)) {
    const Integer base = arguments.integer(1, 10);
    if (base < 2 || base > 36) fail("'int' supports the bases 2 to 36, found {}", base);
    if (const std::optional<Integer> number = parse_integer(number_spelling(call), base))
      return Value::integer(*number);
  }
  const std::optional<double> number = real_of(call);
  return number && std::isfinite(*number) ? truncate_to_integer(*number) : arguments.get(0, Value::integer(0));
}

Value absolute(const Call& call) {
  if (!subject(call).is_integral()) return Value::real(std::abs(call.self.as_real()));
  return Value::integer(std::max(call.self.as_integer(), -call.self.as_integer()));
}

Value rounded(const Call& call) {
  const Arguments arguments(call, {"precision", "method"});
  const Integer digits = arguments.integer(0, 0);
  if (digits < 0 || digits > 22) fail("'round' supports 0 to 22 digits, found {}", digits);
  const std::string_view method = arguments.has(1) ? arguments[1].as_text().bytes : "common";
  const double number = call.self.as_real(), scale = std::pow(10.0, static_cast<double>(digits));
  // Python goes through an integer here, which has no negative zero.
  if (method == "ceil") return Value::real(std::ceil(number * scale) / scale + 0.0);
  if (method == "floor") return Value::real(std::floor(number * scale) / scale + 0.0);
  if (method != "common") fail("'round' expects the method common, ceil or floor, found '{:.40}'", method);
  if (call.self.is_integral()) return Value::integer(call.self.as_integer());
  call.arena.step(16);
  return Value::real(*parse_real(fmt::format("{:.{}f}", number, static_cast<int>(digits))));
}

// Unlike the dot, this never reads a dict's entries.
Value attribute(const Call& call) {
  const std::string_view name = Arguments(call, {"name"}, 1)[0].as_text().bytes;
  if (call.self.is(Kind::dict) && find_method(call.self, name) == nullptr) return Value::undefined(name);
  return get_attribute(call.arena, call.self, name);
}

constexpr NamedBuiltin kFilters[] = {
    {"default", with_default},
    {"d", with_default},
    {"string", [](const Call& call) { return like_self(call, to_text(call.arena, subject(call))); }},
    {"safe", [](const Call& call) { return Value::string(to_text(call.arena, subject(call)), true); }},
    {"escape", escape},
    {"e", escape},
    {"forceescape", force_escape},
    {"tojson", tojson},
    {"trim", trim},
    {"replace", replaced_in_subject},
    {"lower", changed_subject<to_lower>},
    {"upper", changed_subject<to_upper>},
    {"capitalize", changed_subject<capitalize>},
    {"title", title},
    {"center", center},
    {"indent", indent},
    {"truncate", truncate},
    {"format", format},
    {"int", to_integer},
    {"float", to_real},
    {"abs", absolute},
    {"round", rounded},
    {"attr", attribute},
    {"filesizeformat", unsupported},
    {"pprint", unsupported},
    {"striptags", unsupported},
    {"urlencode", unsupported},
    {"urlize", unsupported},
    {"wordcount", unsupported},
    {"wordwrap", unsupported},
    {"xmlattr", unsupported},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace yoke::jinja

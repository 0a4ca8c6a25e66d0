#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "text/jinja/access.h"
#include "text/jinja/dict.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace yoke::jinja {
namespace {

constexpr uint32_t kMaxPrecision = 400;

struct Conversion {
  std::optional<Side> padded_side;
  bool plus = false, zeros = false;
  uint32_t width = 0;
  std::optional<uint32_t> precision;
  char type = 's';
};

bool take(std::string_view& rest, char wanted) {
  if (!rest.starts_with(wanted)) return false;
  rest.remove_prefix(1);
  return true;
}

std::optional<uint32_t> take_number(std::string_view& rest) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (error != std::errc()) return std::nullopt;
  rest.remove_prefix(end - rest.data());
  return number;
}

void take_sizes(std::string_view& rest, Conversion& conversion) {
  conversion.width = take_number(rest).value_or(0);
  if (take(rest, '.')) conversion.precision = take_number(rest).value_or(0);
}

std::string number_digits(const Value& value, const Conversion& conversion) {
  const uint32_t precision = conversion.precision.value_or(6);
  if (precision > kMaxPrecision) fail("a precision of more than {} digits is not supported", kMaxPrecision);
  if (conversion.type == 'f') return fmt::format("{:.{}f}", value.as_real(), precision);
  if (conversion.type == 'e') return fmt::format("{:.{}e}", value.as_real(), precision);
  if (conversion.type == 'g') return fmt::format("{:.{}g}", value.as_real(), precision);
  if (conversion.type == 'd' && !conversion.precision) return fmt::format("{}", value.as_integer());
  if (conversion.type == 'x' && !conversion.precision) return fmt::format("{:x}", value.as_integer());
  fail("the conversion {:?}{} is not supported", conversion.type, conversion.precision ? " with a precision" : "");
}

Text convert(Arena& arena, const Value& value, const Conversion& conversion) {
  const Text space = make_text(arena, " ");
  if (conversion.type == 's' || conversion.type == 'r') {
    Value text = Value::string(conversion.type == 's' ? to_text(arena, value) : to_repr(arena, value));
    if (conversion.precision) {
      text = get_slice(arena, text, Value::none(), Value::integer(*conversion.precision), Value::none());
    }
    return pad(arena, text.as_text(), conversion.width, space, conversion.padded_side.value_or(Side::right));
  }
  std::string digits = number_digits(value, conversion);
  if (conversion.plus && digits[0] != '-') digits.insert(0, 1, '+');
  if (conversion.zeros && digits.size() < conversion.width) {
    arena.check_string_size(conversion.width);
    digits.insert(digits[0] == '-' || digits[0] == '+' ? 1 : 0, conversion.width - digits.size(), '0');
  }
  return pad(arena, make_text(arena, digits), conversion.width, space, conversion.padded_side.value_or(Side::left));
}

Conversion take_percent_conversion(std::string_view& rest) {
  Conversion conversion{.padded_side = Side::left};
  for (;;) {
    if (take(rest, '-')) {
      conversion.padded_side = Side::right;
    } else if (take(rest, '+')) {
      conversion.plus = true;
    } else if (take(rest, '0')) {
      conversion.zeros = true;
    } else {
      break;
    }
  }
  conversion.zeros = conversion.zeros && conversion.padded_side == Side::left;
  take_sizes(rest, conversion);
  if (rest.empty()) fail("a format ends inside a conversion");
  conversion.type = rest[0] == 'i' ? 'd' : rest[0];
  rest.remove_prefix(1);
  return conversion;
}

Conversion parse_brace_conversion(std::string_view specification, const Value& value) {
  Conversion conversion;
  std::string_view rest = specification;
  if (take(rest, '<')) {
    conversion.padded_side = Side::right;
  } else if (take(rest, '>')) {
    conversion.padded_side = Side::left;
  }
  conversion.plus = take(rest, '+');
  conversion.zeros = take(rest, '0');
  take_sizes(rest, conversion);
  conversion.type = !rest.empty() ? rest[0] : value.is_integral() ? 'd' : 's';
  const bool fits = conversion.type != 's' || (value.is(Kind::string) && !conversion.plus && !conversion.zeros);
  if (rest.size() > 1 || !fits || (conversion.zeros && conversion.padded_side)) {
    fail("the format '{:.40}' is not supported for {}", specification, value.describe());
  }
  return conversion;
}

const Value& find_field(const Call& call, std::string_view name, size_t& next_position) {
  std::string_view rest = name;
  const size_t position = name.empty() ? next_position++ : take_number(rest).value_or(UINT32_MAX);
  if (rest.empty() && position < call.positional.size()) return call.positional[position];
  call.arena.step(call.keywords.size());
  for (const Keyword& keyword : call.keywords) {
    if (keyword.name.bytes == name) return keyword.value;
  }
  fail("'format' has no argument for the field {{{:.40}}}", name);
}

Text fill_field(const Call& call, std::string_view field, size_t& next_position) {
  const size_t name_end = std::min(field.find_first_of("!:"), field.size());
  Value value = find_field(call, field.substr(0, name_end), next_position);
  field.remove_prefix(name_end);
  if (field.starts_with("!r") || field.starts_with("!s")) {
    value = Value::string(field[1] == 'r' ? to_repr(call.arena, value) : to_text(call.arena, value));
    field.remove_prefix(2);
  }
  if (!field.empty() && !take(field, ':')) fail("the conversion '{:.40}' is not supported", field);
  return field.empty() ? to_text(call.arena, value) : convert(call.arena, value, parse_brace_conversion(field, value));
}

Text plain_pattern(Arena& arena, const Value& pattern) {
  if (pattern.is_markup()) fail("formatting with a pattern that went through `safe` or `escape` is not supported");
  arena.scan(4 * pattern.as_text().size());
  return pattern.as_text();
}

}  // namespace

Value format_with_percent(Arena& arena, const Value& pattern, const Value& arguments) {
  Text text = plain_pattern(arena, pattern);
  Items unused = arguments.is(Kind::tuple) ? arguments.items() : Items(&arguments, 1);
  TextBuilder out(arena);
  for (size_t at = 0; (at = text.bytes.find('%')) != kNotFound;) {
    out.append(text.between(0, at));
    std::string_view rest = text.bytes.substr(at + 1);
    if (take(rest, '%')) {
      out.append(text.between(at, at + 1));
    } else {
      const Value* value = nullptr;
      if (take(rest, '(')) {
        const size_t close = rest.find(')');
        if (!arguments.is(Kind::dict)) arguments.refuse("a dict for a format with names");
        if (close != kNotFound) value = arguments.entries().find(rest.substr(0, close));
        rest.remove_prefix(close + 1);
      } else if (!unused.empty()) {
        value = unused.data();
        unused = unused.subspan(1);
      }
      if (value == nullptr) fail("a format lacks an argument");
      const Conversion conversion = take_percent_conversion(rest);
      const bool truncates = conversion.type == 'd' && value->is(Kind::real);
      out.append(convert(arena, truncates ? truncate_to_integer(value->as_real()) : *value, conversion));
    }
    text = text.from(text.size() - rest.size());
  }
  // Python lets anything that it can index go unused, in case it is a dict of named arguments.
  const bool may_go_unused = arguments.is(Kind::dict) || arguments.is(Kind::list) || arguments.is(Kind::undefined);
  if (!unused.empty() && !may_go_unused) fail("a format has more arguments than conversions");
  out.append(text);
  return Value::string(out.text());
}

Value format_with_braces(const Call& call) {
  Text text = plain_pattern(call.arena, call.self);
  TextBuilder out(call.arena);
  size_t next_position = 0;
  for (size_t at = 0; (at = text.bytes.find_first_of("{}")) != kNotFound;) {
    const bool doubled = at + 1 < text.size() && text.bytes[at + 1] == text.bytes[at];
    const size_t close = doubled ? at + 1 : text.bytes.find('}', at);
    if (close == kNotFound || close == at) fail("a format has a single '{}'", text.bytes[at]);
    out.append(text.between(0, doubled ? at + 1 : at));
    if (!doubled) out.append(fill_field(call, text.between(at + 1, close).bytes, next_position));
    text = text.from(close + 1);
  }
  out.append(text);
  return Value::string(out.text());
}

}  // namespace yoke::jinja

#include "text/jinja/access.h"
#include "text/jinja/call.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

// For methods whose markup form escapes its arguments or makes several results.
Text plain_self(const Call& call) {
  if (call.self.is_markup()) fail("'{}' is not supported on a string that went through `safe` or `escape`", call.name);
  return call.self.as_text();
}

// The part of the string between the optional second and third arguments.
Text window(const Call& call, const Arguments& arguments) {
  return get_slice(call.arena, call.self, arguments.get(1), arguments.get(2), Value::none()).as_text();
}

template <Text (*Change)(Arena&, Text)>
Value changed(const Call& call) {
  return like_self(call, Change(call.arena, subject(call).as_text()));
}

template <Side Where>
Value stripped(const Call& call) {
  return like_self(call, strip(call.arena, call.self.as_text(), Arguments(call, {"chars"}).get(0), Where));
}

template <Side From>
Value pieces(const Call& call) {
  const Arguments arguments(call, {"sep", "maxsplit"});
  return Value::list(split(call.arena, plain_self(call), arguments.get(0), arguments.integer(1, -1), From));
}

Value lines(const Call& call) {
  return Value::list(split_lines(call.arena, plain_self(call), Arguments(call, {"keepends"}).flag(0)));
}

template <Side From>
Value partition(const Call& call) {
  const Text text = plain_self(call);
  const Items parts = split(call.arena, text, Value::string(Arguments(call, {"sep"}, 1)[0].as_text()), 1, From);
  const Value empty = Value::string({});
  if (parts.size() == 1) {
    return Value::tuple(call.arena,
                        {From == Side::left ? call.self : empty, empty, From == Side::left ? empty : call.self});
  }
  const Text middle = text.between(parts[0].as_text().size(), text.size() - parts[1].as_text().size());
  return Value::tuple(call.arena, {parts[0], Value::string(middle), parts[1]});
}

bool has_affix(Arena& arena, Text text, Text affix, Side side) {
  arena.scan(affix.size() + 8);
  return side == Side::left ? text.bytes.starts_with(affix.bytes) : text.bytes.ends_with(affix.bytes);
}

template <Side Where>
Value has_any_affix(const Call& call) {
  const Arguments arguments(call, {"affix", "start", "end"}, 1);
  const Text text = window(call, arguments);
  for (const Value& affix : arguments[0].is(Kind::tuple) ? arguments[0].items() : Items(&arguments[0], 1)) {
    if (has_affix(call.arena, text, affix.as_text(), Where)) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <Side Where>
Value without_affix(const Call& call) {
  const Text text = call.self.as_text(), affix = Arguments(call, {"affix"}, 1)[0].as_text();
  if (!has_affix(call.arena, text, affix, Where)) return call.self;
  return like_self(call, Where == Side::left ? text.from(affix.size()) : text.between(0, text.size() - affix.size()));
}

template <Side From>
Value find(const Call& call) {
  const Arguments arguments(call, {"sub", "start", "end"}, 1);
  const Text whole = call.self.as_text(), text = window(call, arguments), needle = arguments[0].as_text();
  const size_t at = From == Side::left ? find_first(call.arena, text, needle) : find_last(call.arena, text, needle);
  if (at == kNotFound) return Value::integer(-1);
  return Value::integer(count_characters(call.arena, whole.between(0, text.bytes.data() - whole.bytes.data() + at)));
}

template <Side From>
Value index_of_substring(const Call& call) {
  const Value position = find<From>(call);
  if (position.as_integer() < 0) fail("'{}' does not find its argument in the string", call.name);
  return position;
}

Value count_substrings(const Call& call) {
  const Arguments arguments(call, {"sub", "start", "end"}, 1);
  const Text text = window(call, arguments), needle = arguments[0].as_text();
  if (needle.empty()) return Value::integer(count_characters(call.arena, text) + 1);
  size_t found = 0;
  for (size_t at = 0; (at = find_first(call.arena, text, needle, at)) != kNotFound; at += needle.size()) ++found;
  return Value::integer(found);
}

Value replaced(const Call& call) {
  const Arguments arguments(call, {"old", "new", "count"}, 2);
  return Value::string(
      replace(call.arena, plain_self(call), arguments[0].as_text(), arguments[1].as_text(), arguments.integer(2, -1)));
}

Value join(const Call& call) {
  const Items items = iterate(call.arena, Arguments(call, {"iterable"}, 1)[0]);
  call.arena.step(items.size());
  TextBuilder out(call.arena);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(plain_self(call));
    out.append(items[i].as_text());
  }
  return Value::string(out.text());
}

template <Side Where>
Value padded(const Call& call) {
  const Arguments arguments(call, {"width", "fillchar"}, 1);
  const Text fill = arguments.has(1) ? arguments[1].as_text() : make_text(call.arena, " ");
  return Value::string(pad(call.arena, plain_self(call), arguments[0].as_integer(), fill, Where));
}

Value zero_filled(const Call& call) {
  const Text text = call.self.as_text();
  const int sign = text.bytes.starts_with('-') || text.bytes.starts_with('+') ? 1 : 0;
  const Integer width = Arguments(call, {"width"}, 1)[0].as_integer();
  const Text digits = pad(call.arena, text.from(sign), width - sign, make_text(call.arena, "0"), Side::left);
  return like_self(call, concatenate(call.arena, text.between(0, sign), digits));
}

template <bool (*Belongs)(char32_t)>
Value consists_of(const Call& call) {
  const Text text = subject(call).as_text();
  for (size_t i = 0; i < text.size(); i = text.next(i)) {
    call.arena.scan(16);
    if (!Belongs(text.code_point(i))) return Value::boolean(false);
  }
  return Value::boolean(!text.empty());
}

constexpr NamedBuiltin kMethods[] = {
    {"strip", stripped<Side::both>},
    {"lstrip", stripped<Side::left>},
    {"rstrip", stripped<Side::right>},
    {"split", pieces<Side::left>},
    {"rsplit", pieces<Side::right>},
    {"splitlines", lines},
    {"partition", partition<Side::left>},
    {"rpartition", partition<Side::right>},
    {"startswith", has_any_affix<Side::left>},
    {"endswith", has_any_affix<Side::right>},
    {"removeprefix", without_affix<Side::left>},
    {"removesuffix", without_affix<Side::right>},
    {"find", find<Side::left>},
    {"rfind", find<Side::right>},
    {"index", index_of_substring<Side::left>},
    {"rindex", index_of_substring<Side::right>},
    {"count", count_substrings},
    {"replace", replaced},
    {"join", join},
    {"format", format_with_braces},
    {"lower", changed<to_lower>},
    {"upper", changed<to_upper>},
    {"title", changed<to_title>},
    {"capitalize", changed<capitalize>},
    {"ljust", padded<Side::right>},
    {"rjust", padded<Side::left>},
    {"center", padded<Side::both>},
    {"zfill", zero_filled},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isalnum", consists_of<is_alphanumeric>},
    {"isdigit", consists_of<is_digit>},
    {"isdecimal", consists_of<is_digit>},
    {"islower", [](const Call& call) { return Value::boolean(is_lower(call.arena, subject(call).as_text())); }},
    {"isupper", [](const Call& call) { return Value::boolean(is_upper(call.arena, subject(call).as_text())); }},
    {"casefold", unsupported},
    {"encode", unsupported},
    {"expandtabs", unsupported},
    {"format_map", unsupported},
    {"isascii", unsupported},
    {"isidentifier", unsupported},
    {"isnumeric", unsupported},
    {"isprintable", unsupported},
    {"istitle", unsupported},
    {"maketrans", unsupported},
    {"swapcase", unsupported},
    {"translate", unsupported},
};

}  // namespace

Builtin find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace yoke::jinja

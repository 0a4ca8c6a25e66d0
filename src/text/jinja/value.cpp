#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/dict.h"

namespace yoke::jinja {

Value Object::attribute(Arena&, std::string_view name) { return Value::undefined(name); }

Value Value::integer(Integer value) {
  const Integer magnitude = value < 0 ? -value : value;
  if (magnitude > UINT64_MAX) fail("integers of more than 64 bits are not supported");
  return {Kind::integer, nullptr, static_cast<uint64_t>(magnitude), nullptr, value < 0};
}

Value Value::tuple(Arena& arena, std::initializer_list<Value> items) {
  const std::span storage = arena.allocate<Value>(items.size());
  std::copy(items.begin(), items.end(), storage.begin());
  return sequence(Kind::tuple, storage);
}

bool Value::is_iterable() const {
  return has_items() || is(Kind::undefined) || is(Kind::string) || is(Kind::generator) || is(Kind::dict);
}

bool Value::is_true() const {
  switch (kind_) {
    case Kind::undefined:
      return false;
    case Kind::real:
      return as_real() != 0;
    case Kind::dict:
      return entries().size() > 0;
    case Kind::generator:
    case Kind::name_space:
    case Kind::object:
      return true;
    default:
      return bits_ != 0;
  }
}

bool Value::is_same(const Value& other) const {
  return kind_ == other.kind_ && !is(Kind::undefined) && flag_ == other.flag_ && pointer_ == other.pointer_ &&
         bits_ == other.bits_;
}

std::string_view Value::type_name() const {
  static constexpr std::array kNames = {"undefined", "none",  "boolean", "integer",   "float", "string",   "list",
                                        "tuple",     "range", "view",    "generator", "dict",  "namespace"};
  if (is(Kind::object)) return as_object().type_name();
  return is(Kind::view) ? static_cast<const char*>(extra_) : kNames[static_cast<size_t>(kind_)];
}

std::string Value::describe() const {
  if (is(Kind::none)) return "none";
  if (!is(Kind::undefined)) return fmt::format("{} {}", is(Kind::integer) ? "an" : "a", type_name());
  if (bits_ == 0) return "an undefined value";
  return fmt::format("the undefined '{:.80}'", std::string_view(static_cast<const char*>(pointer_), bits_));
}

void Value::refuse(std::string_view expected) const { fail("expected {}, found {}", expected, describe()); }

Integer Value::as_integer() const {
  if (!is_integral()) refuse("an integer");
  return flag_ ? -Integer{bits_} : Integer{bits_};
}

double Value::as_real() const {
  if (!is_number()) refuse("a number");
  return is(Kind::real) ? std::bit_cast<double>(bits_) : static_cast<double>(as_integer());
}

void ListBuilder::reserve(size_t capacity) {
  if (capacity <= storage_.size()) return;
  const std::span larger = arena_.allocate<Value>(capacity);
  std::copy_n(storage_.begin(), size_, larger.begin());
  storage_ = larger;
}

void ListBuilder::append(const Value& value) {
  arena_.step();
  if (size_ == storage_.size()) reserve(std::max<size_t>(2 * size_, 2));
  storage_[size_++] = value;
}

Items iterate(Arena& arena, const Value& value) {
  if (value.has_items()) return value.items();
  if (value.is(Kind::generator)) return std::exchange(value.unread_items(), {});
  if (value.is(Kind::dict)) return value.entries().keys();
  if (value.is(Kind::undefined)) return {};
  if (!value.is(Kind::string)) value.refuse("something to iterate over");
  const Text text = value.as_text();
  ListBuilder characters(arena);
  characters.reserve(count_characters(arena, text));
  for (size_t i = 0; i < text.size(); i = text.next(i)) characters.append(text.between(i, text.next(i)));
  return characters.items();
}

size_t length(Arena& arena, const Value& value) {
  if (value.is(Kind::string)) return count_characters(arena, value.as_text());
  if (!value.is_iterable() || value.is(Kind::generator)) value.refuse("something with a length");
  return iterate(arena, value).size();
}

}  // namespace yoke::jinja

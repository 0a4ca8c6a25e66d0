#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "text/jinja/text.h"

namespace yoke::jinja {

class Dict;
class Value;
struct Call;

// Holds what JSON numbers need, a sign and 64 bits, with room to detect a result that does not fit them.
using Integer = __int128_t;
using Items = std::span<const Value>;

enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  range,
  view,       // The keys, values or items of a dict: it has a length but no indices.
  generator,  // What filters such as `map` give: always true, without a length, and used up by reading.
  dict,
  name_space,
  object,
};

// A value with behaviour: a function, a macro or `loop`. It lives in an arena and is never destroyed.
class Object {
 public:
  virtual std::string_view type_name() const { return "function"; }
  virtual Value attribute(Arena& arena, std::string_view name);
  virtual Value call(const Call& call) = 0;

 protected:
  ~Object() = default;
};

// A Python value as a template sees it: a small handle to memory in an Arena.
class Value {
 public:
  Value() = default;
  static Value undefined(std::string_view name) { return {Kind::undefined, name.data(), name.size()}; }
  static Value none() { return {Kind::none, nullptr, 0}; }
  static Value boolean(bool value) { return {Kind::boolean, nullptr, value}; }
  static Value integer(Integer value);
  static Value real(double value) { return {Kind::real, nullptr, std::bit_cast<uint64_t>(value)}; }
  // Markup is a string that went through `safe` or `escape`. It escapes HTML in whatever is added to it.
  static Value string(Text text, bool markup = false) {
    return {Kind::string, text.bytes.data(), text.size(), text.literal, markup};
  }
  static Value sequence(Kind kind, Items items) { return {kind, items.data(), items.size()}; }
  static Value list(Items items) { return sequence(Kind::list, items); }
  static Value tuple(Arena& arena, std::initializer_list<Value> items);
  static Value view(const char* type, Items items) { return {Kind::view, items.data(), items.size(), type}; }
  static Value generator(Arena& arena, Items items) { return {Kind::generator, &arena.make<Items>(items), 0}; }
  static Value dict(Dict& entries) { return {Kind::dict, &entries, 0}; }
  static Value name_space(Dict& entries) { return {Kind::name_space, &entries, 0}; }
  static Value object(Object& object) { return {Kind::object, &object, 0}; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::real); }
  bool is_markup() const { return is(Kind::string) && flag_; }
  bool is_indexed() const { return is(Kind::list) || is(Kind::tuple) || is(Kind::range); }
  bool has_items() const { return is_indexed() || is(Kind::view); }
  bool is_iterable() const;
  bool is_true() const;
  bool is_same(const Value& other) const;
  std::string_view type_name() const;

  // These throw if the value is of another kind.
  Integer as_integer() const;
  double as_real() const;
  Text as_text() const {
    if (!is(Kind::string)) refuse("a string");
    return {{static_cast<const char*>(pointer_), bits_}, static_cast<const bool*>(extra_)};
  }
  [[noreturn]] void refuse(std::string_view expected) const;

  // These are for callers that know the kind.
  Items items() const { return {static_cast<const Value*>(pointer_), bits_}; }
  Items& unread_items() const { return target<Items>(); }
  Dict& entries() const { return target<Dict>(); }
  Object& as_object() const { return target<Object>(); }

  // For messages: "a list", or "the undefined 'name'".
  std::string describe() const;

 private:
  Value(Kind kind, const void* pointer, uint64_t bits, const void* extra = nullptr, bool flag = false)
      : kind_(kind), flag_(flag), pointer_(pointer), extra_(extra), bits_(bits) {}

  template <class T>
  T& target() const {
    return *static_cast<T*>(const_cast<void*>(pointer_));
  }

  Kind kind_ = Kind::undefined;
  bool flag_ = false;  // A negative integer, or markup.
  const void* pointer_ = nullptr;
  const void* extra_ = nullptr;  // A string's marks, or a view's type name.
  uint64_t bits_ = 0;            // A size, a magnitude or a double.
};

class ListBuilder {
 public:
  explicit ListBuilder(Arena& arena) : arena_(arena) {}

  void reserve(size_t capacity);
  void append(const Value& value);
  void append(Text text) { append(Value::string(text)); }
  std::span<Value> items() const { return storage_.first(size_); }

 private:
  Arena& arena_;
  std::span<Value> storage_;
  size_t size_ = 0;
};

// What a `for` loop visits: items, characters or keys. Uses up a generator.
Items iterate(Arena& arena, const Value& value);
size_t length(Arena& arena, const Value& value);

}  // namespace yoke::jinja

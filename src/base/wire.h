// The binary form of control messages: little-endian numbers, and lists preceded by their length. A struct takes part
// by listing its members in `void fields(auto& visit)`.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/range.h"

namespace yoke::wire {

template <class T>
concept Number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && !std::is_same_v<T, bool>;

template <class T>
concept List = requires(T list) { list.resize(0); };

class Writer {
 public:
  explicit Writer(std::string& bytes) : bytes_(bytes) {}

  void operator()(const auto&... values) { (write(values), ...); }

 private:
  void write_raw(const void* data, size_t size) {
    if (size != 0) bytes_.append(static_cast<const char*>(data), size);
  }
  void write(Number auto number) { write_raw(&number, sizeof number); }
  void write(std::same_as<bool> auto flag) { write(uint8_t{flag}); }
  void write(const Range& range) { (*this)(range.begin, range.end); }

  template <class A, class B>
  void write(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T, size_t N>
  void write(const std::array<T, N>& array) {
    for (const T& item : array) write(item);
  }
  template <class K, class V>
  void write(const std::map<K, V>& map) {
    write(uint64_t{map.size()});
    for (const auto& entry : map) write(entry);
  }
  template <class... T>
  void write(const std::variant<T...>& variant) {
    write(static_cast<uint8_t>(variant.index()));
    std::visit(*this, variant);
  }
  template <List T>
  void write(const T& list) {
    write(uint64_t{list.size()});
    if constexpr (Number<typename T::value_type>) {
      write_raw(list.data(), list.size() * sizeof list[0]);
    } else {
      for (const auto& item : list) write(item);
    }
  }
  template <class T>
    requires requires(T value, Writer writer) { value.fields(writer); }
  void write(const T& value) {
    const_cast<T&>(value).fields(*this);  // One list serves both directions; a Writer changes nothing.
  }

  std::string& bytes_;
};

// Throws on bytes that no Writer could have made.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  void operator()(auto&... values) { (read(values), ...); }
  void expect_end() const { require(bytes_.empty()); }

 private:
  static void require(bool condition) {
    if (!condition) fail("a control message is malformed");
  }
  void read_raw(void* data, size_t size) {
    require(size <= bytes_.size());
    if (size != 0) std::memcpy(data, bytes_.data(), size);
    bytes_.remove_prefix(size);
  }
  template <class T>
  T next() {
    T value{};
    read(value);
    return value;
  }
  void read(Number auto& number) { read_raw(&number, sizeof number); }
  void read(bool& flag) { flag = next<uint8_t>() != 0; }
  void read(Range& range) {
    (*this)(range.begin, range.end);
    require(range.begin <= range.end);
  }

  template <class A, class B>
  void read(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T, size_t N>
  void read(std::array<T, N>& array) {
    for (T& item : array) read(item);
  }
  template <class K, class V>
  void read(std::map<K, V>& map) {
    map.clear();
    for (auto count = next<uint64_t>(); count != 0; --count) map.insert(next<std::pair<K, V>>());
  }
  template <class... T>
  void read(std::variant<T...>& variant) {
    const auto index = next<uint8_t>();
    require(index < sizeof...(T));
    size_t i = 0;
    ((i++ == index ? void(variant = next<T>()) : void()), ...);
  }
  template <List T>
  void read(T& list) {
    auto count = next<uint64_t>();
    if constexpr (Number<typename T::value_type>) {
      require(count <= bytes_.size() / sizeof list[0]);
      list.resize(count);
      read_raw(list.data(), count * sizeof list[0]);
    } else {  // Item by item, so that a false count runs out of bytes and not of memory.
      for (list.clear(); count != 0; --count) read(list.emplace_back());
    }
  }
  template <class T>
    requires requires(T value, Reader reader) { value.fields(reader); }
  void read(T& value) {
    value.fields(*this);
  }

  std::string_view bytes_;
};

// A whole message: the version of its protocol, and then its fields.
std::string encode(uint32_t version, const auto& message) {
  std::string bytes;
  Writer writer(bytes);
  writer(version, message);
  return bytes;
}

template <class Message>
Message decode(uint32_t version, std::string_view bytes) {
  Reader reader(bytes);
  uint32_t found = 0;
  reader(found);
  if (found != version) {
    fail("the other end speaks control protocol {} and this one {}; use the same release of yoke for both", found,
         version);
  }
  Message message;
  reader(message);
  reader.expect_end();
  return message;
}

}  // namespace yoke::wire

#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/error.h"
#include "base/json.h"

namespace yoke {
namespace {

// Models compute in FP32, where the product or quotient of two such numbers is still neither zero nor infinite.
constexpr double kLargestNumber = 1e18;

template <class T>
std::optional<std::vector<T>> list_of(const Json* value, bool (Json::*has_type)() const noexcept) {
  std::vector<T> list;
  if (value == nullptr) return list;
  if (value->is_object()) return std::nullopt;
  for (const Json& item : *value) {  // A lone value iterates over itself.
    if (!(item.*has_type)()) return std::nullopt;
    list.push_back(item.get<T>());
  }
  return list;
}

// The keys are sorted, because a quantisation config may have one for each of a hundred thousand modules.
const Json* find_member(const Json& object, std::string_view key) {
  const auto& members = object.get_ref<const Json::object_t&>();
  const auto found = std::ranges::partition_point(members, [&](const auto& member) { return member.first < key; });
  return found != members.end() && found->first == key ? &found->second : nullptr;
}

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string source, std::string prefix)
    : object_(std::move(object)), source_(std::move(source)), prefix_(std::move(prefix)) {}

Config Config::parse(std::string_view text, const std::string& source) {
  auto object = std::make_shared<const Json>(parse_sorted_json(text, source));
  if (!object->is_object()) fail("{} holds a JSON {}; expected an object", source, object->type_name());
  return {std::move(object), source, ""};
}

const Json* Config::find(std::string_view key) const {
  const Json* member = find_member(*object_, key);
  return member == nullptr || member->is_null() ? nullptr : member;
}

bool Config::has(std::string_view key) const { return find(key) != nullptr; }

bool Config::is_null(std::string_view key) const { return find_member(*object_, key) != nullptr && !has(key); }

bool Config::has_section(std::string_view key) const { return has(key) && find(key)->is_object(); }

bool Config::is_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

bool Config::is_flag(std::string_view key) const { return has(key) && find(key)->is_boolean(); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

void Config::refuse(std::string_view key, std::string_view expectation) const {
  const Json* value = find(key);
  fail("{}: {}{} is {}; {}", source_, prefix_, key, value != nullptr ? dump_json(*value).substr(0, 200) : "missing",
       expectation);
}

size_t Config::count(std::string_view key, std::optional<size_t> fallback, size_t least) const {
  constexpr size_t kMost = std::numeric_limits<int32_t>::max();
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double whole = value != nullptr && value->is_number() ? value->get<double>() : -1;
  if (whole < static_cast<double>(least) || whole > kMost || whole != std::floor(whole)) {
    refuse(key, fmt::format("expected a whole number from {} to {}", least, kMost));
  }
  return static_cast<size_t>(whole);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number()) refuse(key, "expected a number");
  if (std::abs(value->get<double>()) > kLargestNumber) refuse(key, "expected a number from -1e18 to 1e18");
  return value->get<double>();
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) refuse(key, "expected a number above 0");
  if (value < 1 / kLargestNumber) refuse(key, "expected a number of at least 1e-18");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "expected true or false");
  return value->get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value == nullptr || !value->is_string()) refuse(key, "expected a string");
  return value->get<std::string>();
}

std::vector<double> Config::numbers(std::string_view key) const {
  auto list = list_of<double>(find(key), &Json::is_number);
  if (!list) refuse(key, "expected a list of numbers");
  return *std::move(list);
}

std::vector<std::string> Config::texts(std::string_view key) const {
  auto list = list_of<std::string>(find(key), &Json::is_string);
  if (!list) refuse(key, "expected a list of strings");
  return *std::move(list);
}

Config Config::section(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "expected an object");
  auto object =
      value != nullptr ? std::shared_ptr<const Json>(object_, value) : std::make_shared<const Json>(Json::object());
  return {std::move(object), source_, fmt::format("{}{}.", prefix_, key)};
}

}  // namespace yoke

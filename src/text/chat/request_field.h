// Heavy: include from source files only.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/request_check.h"

namespace yoke {

// A place in a request, with its path for error messages. `value` is null if it is absent or JSON's null.
struct RequestField {
  using Type = Json::value_t;

  const Json* value;
  std::string path;

  bool is(Type type) const { return value != nullptr && value->type() == type; }
  size_t size() const { return value != nullptr ? value->size() : 0; }
  RequestField member(const char* key) const;
  RequestField item(size_t index) const;
  // Tools and tool calls hold their name and details under "function", or directly.
  RequestField function() const;

  // These throw a UsageError.
  [[noreturn]] void refuse(std::string_view expected) const;
  void require(Type type) const;
  void allow(Type type) const;
  const std::string& text() const;
};

}  // namespace yoke

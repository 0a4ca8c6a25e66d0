#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "base/error.h"

namespace yoke {

// Matches a function that throws a `Kind` whose message holds `text`.
template <class Kind = Error>
testing::Matcher<const std::function<void()>&> fails_with(const std::string& text) {
  return testing::ThrowsMessage<Kind>(testing::HasSubstr(text));
}

}  // namespace yoke

#define EXPECT_FAILURE(statement, ...) \
  EXPECT_THAT(std::function<void()>([&] { statement; }), ::yoke::fails_with(__VA_ARGS__))
#define EXPECT_USAGE_ERROR(statement, ...) \
  EXPECT_THAT(std::function<void()>([&] { statement; }), ::yoke::fails_with<::yoke::UsageError>(__VA_ARGS__))

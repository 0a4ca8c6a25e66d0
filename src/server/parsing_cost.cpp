#include "server/parsing_cost.h"

#include <vector>

#include "base/error.h"

namespace yoke::server {
namespace {

constexpr size_t kMostValues = 2'000'000, kMostKeys = 20'000;
constexpr size_t kBytesPerComparison = 64;  // A longer key counts as several.

}  // namespace

void ParsingCost::add(std::string_view json) {
  std::vector<size_t> keys = {0};  // Of each open object.
  size_t string_bytes = 0;         // Of the latest string.
  for (size_t i = 0; i < json.size() && keys.size() <= kMostValues; ++i) {
    if (json[i] == '"') {
      const size_t start = i;
      for (++i; i < json.size() && json[i] != '"'; ++i) i += json[i] == '\\' ? 1 : 0;
      string_bytes = i - start;
    } else if (json[i] == '{') {
      keys.push_back(0);
    } else if (json[i] == '}' && keys.size() > 1) {
      keys.pop_back();
    } else if (json[i] == ':') {
      comparisons_ += keys.back()++ * (1 + string_bytes / kBytesPerComparison);
    } else if (json[i] == ',') {
      ++values_;
    }
    if (values_ > kMostValues) fail<UsageError>("the request has more than the limit of {} JSON values", kMostValues);
    if (comparisons_ > kMostKeys * kMostKeys / 2) {
      fail<UsageError>("the request's objects have too many keys; the limit is {} short ones, and fewer in several",
                       kMostKeys);
    }
  }
}

}  // namespace yoke::server

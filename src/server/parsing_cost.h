#pragma once

#include <string_view>

namespace yoke::server {

// JSON within the limit on bytes can still cost gigabytes as a tree, or hours: objects keep the order of their keys,
// so finding each of n keys takes n^2 / 2 comparisons. This adds up the texts of one request.
class ParsingCost {
 public:
  // Throws a UsageError once the sum is past a limit.
  void add(std::string_view json);

 private:
  size_t values_ = 0, comparisons_ = 0;
};

}  // namespace yoke::server

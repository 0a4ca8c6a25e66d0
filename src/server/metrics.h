#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "cluster/status.h"
#include "engine/events.h"

namespace yoke::server {

// Safe to share between threads.
class Metrics {
 public:
  // `route` is one of the server's own, and never a client's text.
  void count_response(std::string_view route, int status);
  void count_first_token(double seconds);

  // In Prometheus's text format.
  std::string render(const Counters& engine, const ClusterStatus& cluster, bool is_up) const;

 private:
  static constexpr std::array kBucketSeconds = {0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0};

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, uint64_t> responses_;
  std::array<uint64_t, kBucketSeconds.size()> first_tokens_within_{};
  uint64_t first_tokens_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace yoke::server

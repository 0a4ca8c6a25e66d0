#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/cable.h"

namespace yoke {

struct Finding {
  double latency_s = 0, bytes_per_s = 0;
  std::string failure;

  void fields(auto& visit) { visit(latency_s, bytes_per_s, failure); }
};

// One end of a path that is being tried out. It begins by exchanging greetings with the other.
class PathTrial {
 public:
  static constexpr size_t kLargestBurst = size_t{4} << 20;
  static constexpr Seconds kLongestSleep{1e-3};

  // Both ends give the same `tag`. `buffer` has kLargestBurst bytes, and outlives `cable`, which can sleep.
  PathTrial(Cable& cable, const std::string& worker, uint64_t tag, std::span<std::byte> buffer);
  PathTrial(const PathTrial&) = delete;
  PathTrial& operator=(const PathTrial&) = delete;
  ~PathTrial();

  // Whether the exchange under way has ended or failed.
  bool is_settled();
  // An exchange fails after some seconds without this, or without traffic while measuring.
  void note_activity() { last_activity_ = Clock::now(); }
  const std::string& failure() const { return failure_; }

  // One end measures while the other echoes. Finding the rate takes megabytes; without it, one small burst shows that
  // full-sized packets get through.
  Finding measure(bool wants_rate);
  Finding echo();

 private:
  void start(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes);
  double measure_rate(double round_trip);
  // Gives the seconds that it took.
  double exchange(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes);

  Cable& cable_;
  Cable::Endpoint endpoint_;
  uint64_t tag_;
  std::span<std::byte> buffer_;
  std::vector<Cable::Transfer> transfers_;
  Clock::time_point last_activity_;
  size_t received_ = 0, exchanges_ = 0;
  std::string failure_;
};

}  // namespace yoke

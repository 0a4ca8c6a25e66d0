// Where a Group's time goes, for benchmarks.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/clock.h"

namespace yoke {

struct Exchange {
  // A message is first posted, and then waited for as a send or a receive.
  enum class Kind : uint8_t { exact_sum, rounded_sum, gather, post, send, receive };
  static constexpr size_t kKinds = 6;

  Kind kind = Kind::post;
  uint32_t peer = 0;  // Of a message.
  uint64_t bytes = 0;
};

// While open it reads the clock twice for each exchange, and allocates nothing. While closed it does nothing.
class ExchangeLog {
 public:
  // Of the exchanges of one kind whose sizes have the same highest bit.
  struct Tally {
    uint64_t count = 0, bytes = 0;
    uint32_t peer = 0;  // The latest.
    Clock::duration time{0};
  };
  static constexpr size_t kSizeClasses = 40;
  using Tallies = std::array<std::array<Tally, kSizeClasses>, Exchange::kKinds>;

  struct Entry {
    Exchange exchange;
    Clock::time_point begin, end;
  };

  // Times its own life.
  class Timer {
   public:
    Timer(ExchangeLog& log, Exchange exchange) : log_(log), exchange_(exchange) {
      if (log_.tallies_ != nullptr) begin_ = Clock::now();
    }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (log_.tallies_ != nullptr) log_.add({exchange_, begin_, Clock::now()});
    }

   private:
    ExchangeLog& log_;
    Exchange exchange_;
    Clock::time_point begin_;
  };

  // Adds to `tallies` until closed, and to `entries` as far as their capacity goes.
  void open(Tallies& tallies, std::vector<Entry>& entries) { tallies_ = &tallies, entries_ = &entries; }
  void close() { tallies_ = nullptr; }

 private:
  void add(const Entry& entry);

  Tallies* tallies_ = nullptr;
  std::vector<Entry>* entries_ = nullptr;
};

}  // namespace yoke

#pragma once

#include <array>
#include <map>
#include <vector>

#include "oracle/dice.h"
#include "program/step.h"

namespace yoke {

// Writes Steps of random tokens. Pages come in shuffled order, and those given back are the first to be used again.
class Script {
 public:
  struct Entry {
    SequenceId sequence;
    size_t position, count;
    Output output = Output::logits;
    uint32_t guesses = 0;
  };

  // `window` is the program's widest, or 0.
  explicit Script(size_t vocabulary, size_t window = 0);

  Step& add(const std::vector<Entry>& entries);
  // For each count, a Step that continues sequence 0.
  Script& add_chunks(const std::vector<size_t>& counts);
  // Steps of three new sequences with guesses, of which none, some or all are kept.
  Script& add_guesses();
  // These two are for the next Step.
  void keep(SequenceId sequence, uint32_t guesses) { next_.kept_guesses.push_back({sequence, guesses}); }
  void free(SequenceId sequence);

  const std::vector<Step>& steps() const { return steps_; }
  // Just enough for the Steps.
  StepLimits limits() const;

 private:
  struct Pool {
    std::vector<uint32_t> free;
    std::map<SequenceId, std::map<size_t, uint32_t>> tables;
  };
  static constexpr size_t kPages = 48;

  void assign_pages(PagePool kind, const Entry& entry);

  size_t vocabulary_, window_, chunked_tokens_ = 0;
  Dice dice_;
  std::array<Pool, kPagePools> pools_;
  Step next_;
  std::vector<Step> steps_;
};

}  // namespace yoke

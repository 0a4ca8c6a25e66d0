// How fast a plan will run on some hardware, how much memory it will take, and what limits it.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "plan/hardware.h"
#include "plan/plan.h"
#include "plan/work.h"

namespace yoke {

// The requests to plan for: `batch` prompts are read, and then all decode together, as in `yoke benchmark`.
struct PlannedJob {
  size_t prompt_tokens = 512, generated_tokens = 128, batch = 1;
  size_t context = 0;  // The tokens that each sequence must have room for; 0 for the prompt and the reply.
  // What if one chunk's exchanges hid behind another's compute on every device. See also NodeModel::halves_steps.
  bool overlaps_exchanges = false;

  size_t needed_context() const { return context != 0 ? context : prompt_tokens + generated_tokens; }
  // The first token comes from the prompt's last chunk.
  size_t decode_steps() const { return generated_tokens == 0 ? 0 : generated_tokens - 1; }
};

// A plan on particular nodes.
struct Placement {
  std::vector<size_t> nodes;  // For each rank, its index in Hardware::nodes. They rise.
  Plan plan;
  size_t step_tokens = 0;  // The prefill chunk.

  bool operator==(const Placement&) const = default;
};

enum class Cause : uint8_t {
  reading,
  arithmetic,
  fixed_costs,
  link_latency,
  link_bandwidth,
  other_stages,
  interruptions
};
inline constexpr std::array kCauses = {Cause::reading,      Cause::arithmetic,     Cause::fixed_costs,
                                       Cause::link_latency, Cause::link_bandwidth, Cause::other_stages,
                                       Cause::interruptions};

// Such as "memory bandwidth".
std::string_view name_of(Cause cause);

// A time, by what it is spent on.
class TimeSpent {
 public:
  double& operator[](Cause cause) { return seconds_[static_cast<size_t>(cause)]; }
  double operator[](Cause cause) const { return seconds_[static_cast<size_t>(cause)]; }
  void add(const TimeSpent& other, double times = 1);

  double total() const;
  Cause limit() const;  // The largest part.

 private:
  std::array<double, kCauses.size()> seconds_{};
};

// In bytes.
struct RankMemory {
  uint64_t weights = 0, cache = 0, activations = 0;
  uint64_t pool_need = 0;  // The total of all ranks that draw on the same memory as this one.
  uint64_t available = 0;

  uint64_t total() const { return weights + cache + activations; }
  double fullness() const { return static_cast<double>(pool_need) / static_cast<double>(available); }
};

struct Estimate {
  TimeSpent prefill;  // Until every prompt has its first token, as the busiest stage spends it.
  TimeSpent decode;   // For one more token of every sequence, halfway through the reply.
  double ttft_s = 0, generation_tps = 0;
  double job_s = 0;                // Until the last token. The search makes this least.
  std::vector<RankMemory> memory;  // For each rank.

  size_t fullest_rank() const;
  bool fits() const;
};

Estimate estimate(ModelWork& model, const Hardware& hardware, const Placement& placement, const PlannedJob& job);

}  // namespace yoke

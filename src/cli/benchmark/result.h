// What one run of the benchmark found. Every output is written from this.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/range.h"
#include "cluster/accounts.h"

namespace yoke::cli::benchmark {

// Of the JSON, the CSV and the trace.
inline constexpr int kFormatVersion = 1;
inline constexpr std::array<const char*, kPhases> kPhaseNames = {"prefill", "decode"};

struct Sizes {
  size_t prompt = 512, generated = 1024, batch = 1;

  bool operator==(const Sizes&) const = default;
  // Over the batch. The first token comes from the prefill.
  size_t tokens_in(size_t phase) const { return batch * (phase == 0 ? prompt : generated - 1); }
};

// Rates are totals over the batch.
struct Timing {
  double ttft_s = 0, prompt_tps = 0, generation_tps = 0, total_s = 0;
  double guessed_tokens = 0, accepted_tokens = 0;
};

struct Spread {
  double mean = 0, min = 0, median = 0, max = 0;
  std::optional<double> stdev;  // Of a sample, so none for one trial.
};

// For one trial: the mean over the trials, or the highest. Each is absent unless it was measured in all of them.
struct Energy {
  struct Sensor {
    std::string name, covers;
    std::vector<size_t> ranks;  // That share it.
  };
  std::vector<Sensor> sensors;
  std::optional<double> joules, peak_watts;
  std::array<std::optional<double>, kPhases> phase_joules;
};

// The mean over the trials.
struct TimeSplit {
  double computing_s = 0, exchanging_s = 0, waiting_s = 0;
  double exchanges = 0, bytes_sent = 0;

  double total_s() const { return computing_s + exchanging_s + waiting_s; }
};

struct NodeResult {
  std::string host, device, transport;
  Range layers;
  uint64_t weight_bytes = 0, cache_bytes = 0, peak_memory_bytes = 0;
  std::optional<uint64_t> device_memory_bytes;
  uint64_t bytes_sent = 0, expert_bytes_sent = 0;  // Since the start.
  // Whether the device exchanges by its own means. That counts as computing, and its bytes are not seen.
  bool hides_exchanges = false;
  std::array<TimeSplit, kPhases> phases;
  // While decoding, and the most that the node was measured to read.
  std::optional<double> read_bytes_per_s, bandwidth_bytes_per_s;
  Energy energy;

  std::optional<double> bandwidth_share() const;
};

// What a GPU's hand-offs to the host add to a lone share.
struct HandOffs {
  size_t per_step = 0;
  double decode_us_each = 0, prefill_s = 0;
  double ttft_s = 0, generation_tps = 0;  // With them.
};

struct Result {
  std::string model;
  Sizes sizes;
  size_t share_of = 1;
  std::optional<double> price_per_kwh;
  // The other swept flags, such as {"nodes", "2"} and {"layout", "tensor"}.
  std::vector<std::pair<std::string, std::string>> settings;
  std::string error;  // If it could not be run. Then it has none of the following.

  size_t stages = 0, step_tokens = 0;
  std::vector<Timing> trials;
  double bytes_per_token = 0, prefill_flops = 0;
  std::vector<NodeResult> nodes;
  Energy energy;
  std::optional<HandOffs> hand_offs;
  std::vector<std::string> notes;  // Sentences on what is missing from the figures.

  Spread spread(double Timing::* figure) const;
  uint64_t peak_memory_bytes() const;
  // "single", "tensor", "pipeline" or "mixed".
  std::string layout() const;
  std::optional<double> joules_per_token(const Energy& used, size_t phase) const;
  std::optional<double> cost_per_million_tokens(const Energy& used, size_t phase) const;

  // Such as "2 nodes, tensor" and "8192 + 128 tokens, batch 4".
  std::string setup_label() const;
  std::string sizes_label() const;
  std::string label() const { return setup_label() + "; " + sizes_label(); }
};

}  // namespace yoke::cli::benchmark

#include "cluster/calibration_trials.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "base/hash.h"
#include "base/wire.h"
#include "cluster/calibration_protocol.h"
#include "cluster/devices.h"

namespace yoke::calibration {
namespace {

// A probe compiled for this rank's device.
class LoadedProbe {
 public:
  LoadedProbe(const Probe& probe, const Request& request) : probe_(probe), group_(GroupOptions()) {
    const std::unique_ptr<WeightSource> weights = make_probe_weights(probe.format);
    const Program program = build_program(*make_probe_model(probe), *weights, {.layers = {0, probe.blocks}});
    BackendOptions options = request.options;
    for (const size_t tokens : probe.trials) most_tokens_ = std::max(most_tokens_, tokens);
    const size_t context = probe.context + most_tokens_;
    AssignPages pages{.pages = std::vector<uint32_t>(divide_up(context, kPageTokens))};
    std::iota(pages.pages.begin(), pages.pages.end(), 0);
    options.limits = {
        .tokens = most_tokens_, .output_rows = 1, .sequences = 1, .context = context, .pages = {pages.pages.size(), 0}};
    backend_ = make_backend(request.device, program, *weights, options, group_);
    step_ = {{std::move(pages)}, {{.output = Output::sample}}};
  }

  // The largest Step, up to `most_tokens` after the probe's context, that is done several times in `seconds`.
  Timing find_size(size_t most_tokens, double seconds) {
    constexpr size_t kFewestTokens = 16;
    Timing size{std::min(most_tokens, kFewestTokens), cached_tokens_};
    run(size);  // The first Step may compile kernels or capture a graph.
    while (size.tokens < most_tokens && run(size) < seconds / 4) size.tokens = std::min(2 * size.tokens, most_tokens);
    while (size.position + size.tokens <= probe_.context && run(size) < seconds / 2) size.position += size.tokens;
    cached_tokens_ = size.position;
    run(size);  // The first Step of a size touches its buffers for the first time.
    return size;
  }

  // The mean and not the median, as a node that other work interrupts is slower for it.
  double mean_seconds(Timing size, double seconds) {
    double total = 0;
    int steps = 0;
    for (; steps == 0 || total < seconds; ++steps) total += run(size);
    return total / steps;
  }

 private:
  // It samples a token, so that it waits for a device that runs ahead of the host.
  double run(Timing size) {
    SequenceStep& sequence = step_.sequences.front();
    sequence.position = static_cast<uint32_t>(size.position);
    sequence.tokens.resize(size.tokens);
    for (TokenId& token : sequence.tokens) token = static_cast<TokenId>(random_bits(0, draws_++) % kProbeVocabulary);
    const Clock::time_point start = Clock::now();
    backend_->run(step_, result_);
    const double seconds = seconds_since(start);
    step_.cache_commands.clear();
    return seconds;
  }

  const Probe& probe_;
  Group group_;
  std::unique_ptr<Backend> backend_;
  size_t most_tokens_ = 1, cached_tokens_ = 0;
  uint64_t draws_ = 0;
  Step step_;
  StepResult result_;
};

Timing time_trial(LoadedProbe& probe, size_t most_tokens, const Request& request, Group& group) {
  Timing timing = probe.find_size(most_tokens, request.seconds_for_a_trial);
  line_up(group);
  timing.together_s = probe.mean_seconds(timing, request.seconds_for_a_trial);
  line_up(group);
  if (!request.has_lone_turns) return timing;
  if (request.takes_lone_turn) {
    timing.alone_s = probe.mean_seconds(timing, request.seconds_for_a_trial);
  } else {
    std::this_thread::sleep_for(Seconds(request.seconds_for_a_trial));  // Waiting in the Group would keep a core busy.
  }
  line_up(group);
  return timing;
}

// As in a pipeline's decode, a rank waits so long that it sleeps. Rank 0 says whether another round follows.
double time_relay(LoadedProbe& probe, Timing size, double seconds, Group& group) {
  const size_t next = (group.rank() + 1) % group.size(), previous = (group.rank() + group.size() - 1) % group.size();
  uint64_t goes_on = 1;
  const auto baton = std::as_writable_bytes(std::span(&goes_on, 1));
  const auto receive = [&] { group.wait(group.start_receive(previous, Lane::activations, baton)); };
  double rounds = 0;
  const Clock::time_point start = Clock::now();
  for (; goes_on != 0; ++rounds) {
    if (group.rank() != 0) receive();
    probe.mean_seconds(size, 0);
    if (group.rank() == 0) goes_on = seconds_since(start) < seconds ? 1 : 0;
    group.wait(group.start_send(next, Lane::activations, baton));
    if (group.rank() == 0) receive();
  }
  return seconds_since(start) / rounds;
}

// Watches the clock for gaps.
Interruptions watch_for_interruptions(double seconds) {
  constexpr double kShortestGapSeconds = 500e-6, kUsualAvailability = 0.8;
  double watched = 0, absent = 0, squares = 0;
  for (Clock::time_point last = Clock::now(); watched < seconds;) {
    const Clock::time_point now = Clock::now();
    const double gap = Seconds(now - std::exchange(last, now)).count();
    watched += gap;
    if (gap > kShortestGapSeconds) absent += gap, squares += gap * gap;
  }
  const double availability = std::max(1 - absent / watched, 0.01);
  return availability > kUsualAvailability ? Interruptions() : Interruptions{availability, squares / 2 / watched};
}

}  // namespace

std::string run_trials(std::string_view request_bytes, Group& group) {
  auto request = wire::decode<Request>(kProtocolVersion, request_bytes);
  constexpr double kLongestTrialSeconds = 2;
  request.seconds_for_a_trial = std::min(request.seconds_for_a_trial, kLongestTrialSeconds);
  Findings findings;
  for (const Probe& probe : request.probes) {
    LoadedProbe loaded(probe, request);
    std::vector<Timing>& timings = findings.timings.emplace_back();
    for (const size_t tokens : probe.trials) {
      timings.push_back(time_trial(loaded, tokens, request, group));
      if (group.size() == 1 || findings.timings.size() != kRelayedProbe + 1 || timings.size() != 1) continue;
      findings.relay_s = time_relay(loaded, timings.front(), 2 * request.seconds_for_a_trial, group);
    }
  }
  findings.interruptions = watch_for_interruptions(3 * request.seconds_for_a_trial);
  findings.links = time_exchanges(group);
  if (group.size() > 2) {
    const double pair_s = std::ranges::max(findings.links, {}, &ExchangeSpeed::small_s).small_s;
    const double all_s = time_all_sums(group, std::array<uint64_t, 1>{sizeof(double)}).front();
    findings.extra_peer_s = std::max(all_s - pair_s, 0.0) / static_cast<double>(group.size() - 2);
  }
  return wire::encode(kProtocolVersion, findings);
}

}  // namespace yoke::calibration

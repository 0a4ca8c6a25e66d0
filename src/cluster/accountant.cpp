#include "cluster/accountant.h"

#include <algorithm>
#include <list>

#include "base/platform.h"
#include "cluster/accounts_clock.h"
#include "cluster/accounts_rehearsal.h"
#include "cluster/devices.h"
#include "cluster/energy/meter.h"

namespace yoke {
namespace {

// A trace's room is reserved, and takes memory only as it fills.
constexpr size_t kMostTracedSteps = 1 << 17, kMostTracedExchanges = 1 << 19;
constexpr std::chrono::seconds kSensorPatience{3};

struct TimedStep {
  Phase phase = Phase::prefill;
  uint64_t tokens = 0;
  Clock::time_point begin, end;
};

struct PhaseLedger {
  uint64_t steps = 0, bytes_sent = 0;
  Clock::time_point begin, end;
  Clock::duration in_steps{0};
  ExchangeLog::Tallies tallies;
};

// An open account, on this rank's own clock.
struct Ledger {
  AskReport request;
  ClockOffset clock;
  std::array<PhaseLedger, kPhases> phases;
  std::vector<TimedStep> steps;
  std::vector<ExchangeLog::Entry> exchanges;
  std::optional<TimedStep> current;
  uint64_t sent_before_current = 0;
};

TraceSpan::Kind span_kind(Exchange::Kind kind) {
  using enum TraceSpan::Kind;
  constexpr std::array<TraceSpan::Kind, Exchange::kKinds> kKinds = {all_sum, all_sum, all_gather, post, send, receive};
  return kKinds[static_cast<size_t>(kind)];
}

PhaseAccount account_of(const PhaseLedger& phase, const Rehearsal& rehearsal, const auto& common) {
  if (phase.steps == 0) return {};
  PhaseAccount account{.steps = phase.steps,
                       .bytes_sent = phase.bytes_sent,
                       .begin = common(phase.begin),
                       .end = common(phase.end),
                       .exchanging_s = rehearsal.exchanging_seconds(phase.tallies)};
  Clock::duration computing = phase.in_steps;
  for (size_t kind = 0; kind < Exchange::kKinds; ++kind) {
    for (const ExchangeLog::Tally& tally : phase.tallies[kind]) {
      computing -= tally.time;
      if (static_cast<Exchange::Kind>(kind) != Exchange::Kind::post) account.exchanges += tally.count;
    }
  }
  account.computing_s = std::max(Seconds(computing).count(), 0.0);
  return account;
}

std::vector<TraceSpan> trace_of(const Ledger& ledger, const auto& common) {
  std::vector<TraceSpan> spans;
  spans.reserve(ledger.steps.size() + ledger.exchanges.size());
  for (const TimedStep& step : ledger.steps) {
    const auto kind = step.phase == Phase::prefill ? TraceSpan::Kind::prefill : TraceSpan::Kind::decode;
    spans.push_back({kind, 0, step.tokens, common(step.begin), common(step.end)});
  }
  for (const auto& [exchange, begin, end] : ledger.exchanges) {
    spans.push_back({span_kind(exchange.kind), exchange.peer, exchange.bytes, common(begin), common(end)});
  }
  return spans;
}

}  // namespace

struct Accountant::State {
  State(const Load& rank_load, const Backend& rank_backend, Group& rank_group)
      : load(rank_load), backend(rank_backend), group(rank_group) {}

  void open(const AskReport& request);
  Account close();
  void start_meters();
  void await_readings();

  const Load& load;
  const Backend& backend;
  Group& group;
  uint64_t own_bytes_sent = 0;  // For clocks and rehearsals, which a Report leaves out.
  std::unique_ptr<Ledger> ledger;
  // These are made for the first account, and serve the later ones too.
  std::vector<Rehearsal> rehearsals;  // For each phase.
  bool has_sought_sensors = false;
  std::list<energy::Meter> meters;
  std::vector<std::string> energy_notes;
};

void Accountant::State::start_meters() {
  energy::Sensors sensors = energy::find_sensors(gpu_of(load.device));
  for (energy::Sensor& sensor : sensors.found) meters.emplace_back(std::move(sensor));
  energy_notes = std::move(sensors.notes);
  await_readings();
}

// An account needs a reading on either side of it. Some virtual machines have sensors that never move.
void Accountant::State::await_readings() {
  const Clock::time_point now = Clock::now();
  meters.remove_if([&](const energy::Meter& meter) {
    if (meter.await_reading(now, now + kSensorPatience)) return false;
    energy_notes.push_back(fmt::format("{} did not move for {} s", meter.sensor().name, kSensorPatience.count()));
    return true;
  });
}

void Accountant::State::open(const AskReport& request) {
  if (!std::exchange(has_sought_sensors, true)) start_meters();
  for (energy::Meter& meter : meters) meter.take_readings();
  ledger = std::make_unique<Ledger>(Ledger{request, compare_clocks(group)});
  if (!request.wants_trace) return;
  ledger->steps.reserve(kMostTracedSteps);
  ledger->exchanges.reserve(kMostTracedExchanges);
}

Account Accountant::State::close() {
  if (!ledger) fail("the head closed an account that it had not opened");
  const std::unique_ptr<Ledger> closed = std::move(ledger);
  await_readings();
  const ClockOffset clock = compare_clocks(group);
  const auto common = [&](Clock::time_point moment) { return on_common_clock(moment, closed->clock, clock); };

  const std::string gpu = gpu_of(load.device);
  Account account{
      .energy_notes = energy_notes,
      .device_memory_bytes = gpu.empty() ? 0 : energy::used_gpu_memory(gpu),
      .clock_error_s = std::max(closed->clock.error_s, clock.error_s),
      .trace = trace_of(*closed, common),
      .is_trace_cut = closed->steps.size() >= kMostTracedSteps || closed->exchanges.size() >= kMostTracedExchanges};
  for (energy::Meter& meter : meters) {
    const energy::Sensor& sensor = meter.sensor();
    EnergyTrack track{machine_id() + '/' + sensor.id, sensor.name, sensor.covers, sensor.is_whole_machine};
    for (const auto& [moment, joules] : meter.take_readings()) {
      track.moments.push_back(common(moment));
      track.joules.push_back(joules);
    }
    account.energy.push_back(std::move(track));
  }
  for (size_t phase = 0; phase < kPhases; ++phase) {
    if (rehearsals.size() == phase) rehearsals.emplace_back(group, load.share.team, closed->phases[phase].tallies);
    account.phases[phase] = account_of(closed->phases[phase], rehearsals[phase], common);
  }
  return account;
}

Accountant::Accountant(const Load& load, const Backend& backend, Group& group)
    : state_(std::make_unique<State>(load, backend, group)) {}
Accountant::~Accountant() { state_->group.exchange_log().close(); }

void Accountant::begin_step(const Step& step) {
  Ledger* ledger = state_->ledger.get();
  if (ledger == nullptr || step.sequences.empty()) return;
  TimedStep timed{.phase = Phase::decode, .begin = Clock::now()};
  for (const SequenceStep& sequence : step.sequences) {
    timed.tokens += sequence.tokens.size();
    if (sequence.position < ledger->request.prompt_tokens) timed.phase = Phase::prefill;
  }
  ledger->current = timed;
  ledger->sent_before_current = state_->group.bytes_sent();
  state_->group.exchange_log().open(ledger->phases[static_cast<size_t>(timed.phase)].tallies, ledger->exchanges);
}

void Accountant::end_step() {
  Ledger* ledger = state_->ledger.get();
  if (ledger == nullptr || !ledger->current) return;
  state_->group.exchange_log().close();
  TimedStep step = *ledger->current;
  ledger->current.reset();
  step.end = Clock::now();
  PhaseLedger& phase = ledger->phases[static_cast<size_t>(step.phase)];
  if (phase.steps++ == 0) phase.begin = step.begin;
  phase.end = step.end;
  phase.in_steps += step.end - step.begin;
  phase.bytes_sent += state_->group.bytes_sent() - ledger->sent_before_current;
  if (ledger->steps.size() < ledger->steps.capacity()) ledger->steps.push_back(step);
}

Report Accountant::report(const AskReport& request) {
  State& state = *state_;
  const uint64_t sent = state.group.bytes_sent();
  Report report{state.backend.description(), state.group.transport_name(), peak_resident_bytes(),
                sent - state.own_bytes_sent, state.backend.expert_bytes_sent()};
  if (request.action == AskReport::Action::open_account) state.open(request);
  if (request.action == AskReport::Action::close_account) report.account = state.close();
  state.own_bytes_sent += state.group.bytes_sent() - sent;
  return report;
}

}  // namespace yoke

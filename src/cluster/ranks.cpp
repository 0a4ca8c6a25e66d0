// Talking to the ranks. How their processes come and go is in seats.cpp.
#include "cluster/ranks.h"

#include <utility>

namespace yoke {

void Ranks::post(Seat& seat, std::string_view order) {
  {
    const std::scoped_lock lock(mutex_);
    seat.is_new = false;
    ++seat.orders;
  }
  seat.handle->send(order);
}

void Ranks::broadcast(const HeadMessage& message) {
  const std::string bytes = encode(message);
  for (const size_t seat : lineup_) post(seats_[seat], bytes);
}

std::vector<Joined> Ranks::join(std::span<const Node> nodes, Transport transport, Seconds deadline) {
  for (size_t rank = 0; rank < size(); ++rank) {
    send(rank, Join{rank, size(), transport, deadline.count(), spans_machines(nodes), nodes[rank].hints,
                    options_.deadline.count()});
  }
  Connect connect;
  for (Listening& rank : await_all<Listening>()) connect.addresses.push_back(std::move(rank.address));
  broadcast(connect);
  return await_all<Joined>();
}

void Ranks::deliver(size_t seat, RankMessage message) {
  const bool is_news = !std::holds_alternative<Pulse>(message) && !std::holds_alternative<Parcel>(message);
  std::unique_lock lock(mutex_);
  const bool is_fault = take(seat, std::move(message));
  if (is_fault) has_faults_ = true;
  lock.unlock();
  if (is_news || is_fault) delivered_.notify_all();
  if (is_fault && options_.on_fault) options_.on_fault();
}

bool Ranks::take(size_t index, RankMessage message) {
  Seat& seat = seats_[index];
  const bool is_restarting = seat.halt && seat.halt->restarts;
  if (const auto* failure = std::get_if<Failure>(&message)) {
    const bool is_left_over = failure->kind == FaultKind::link ? seat.halt.has_value() : is_restarting;
    return (failure->kind == FaultKind::node || !is_left_over) && take_failure(index, *failure);
  }
  if (const auto* halted = std::get_if<Halted>(&message)) {
    if (seat.halt && seat.halt->serial == halted->serial) seat.halt.reset();
  } else if (auto* pulse = std::get_if<Pulse>(&message)) {
    if (is_restarting || (seat.halt && pulse->state != Pulse::State::blocked)) return false;
    seat.pulse = std::move(*pulse);
    seat.pulse_time = Clock::now();
    return !disruption_ && look_for_standstill();
  } else if (seat.halt || !seat.is_lined_up) {
    return false;
  } else if (auto* parcel = std::get_if<Parcel>(&message)) {
    if (seat.parcels) seat.parcels->deliver(std::move(parcel->bytes));
  } else {
    seat.inbox.push_back(std::move(message));
  }
  return false;
}

bool Ranks::take_failure(size_t index, const Failure& failure) {
  Seat& seat = seats_[index];
  const Fault fault{failure.kind, index, fmt::format("{}: {}", seat.name, failure.message)};
  if (failure.kind == FaultKind::link) {
    if (disruption_) return false;
    complaint_ = {fault.kind, std::nullopt, fault.message};
    disruption_ = fault.message;
    return true;
  }
  // A rank that has said why it fails adds nothing by ending.
  if (std::exchange(failure.kind == FaultKind::node ? seat.is_cut_off : seat.has_failed, true)) return false;
  faults_.push_back(fault);
  const bool is_cause = !disruption_ || complaint_;
  if (is_cause && (seat.is_lined_up || seat.halt)) {
    complaint_.reset();
    disruption_ = fault.message;
  }
  return true;
}

bool Ranks::look_for_standstill() {
  constexpr Seconds kOutOfDate = 3 * kHeartbeatPeriod;
  std::vector<const Pulse*> pulses;
  for (const size_t index : lineup_) {
    const Seat& seat = seats_[index];
    // An order may still be on its way to a rank that is idle.
    const bool holds = Clock::now() - seat.pulse_time < kOutOfDate &&
                       (seat.pulse.state != Pulse::State::idle || seat.pulse.orders == seat.orders);
    pulses.push_back(holds ? &seat.pulse : nullptr);
  }
  const std::optional<Standstill> standstill = find_standstill(pulses, options_.deadline);
  if (!standstill) return false;
  if (standstill->rank) return take_failure(lineup_[*standstill->rank], {standstill->message, standstill->kind});
  for (const size_t index : lineup_) seats_[index].has_failed |= seats_[index].pulse.state == Pulse::State::working;
  faults_.push_back({standstill->kind, std::nullopt, standstill->message});
  disruption_ = standstill->message;
  return true;
}

void Ranks::await_the_cause(std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::seconds kTimeForTheCause{1};
  delivered_.wait_for(lock, kTimeForTheCause, [&] { return !complaint_; });
  if (complaint_) faults_.push_back(*std::exchange(complaint_, {}));
}

void Ranks::throw_if_disrupted(std::unique_lock<std::mutex>& lock) {
  if (is_abandoned_) fail("the ranks were given up");
  if (!disruption_) return;
  await_the_cause(lock);
  throw Disruption(disruption_.value_or(""));
}

RankMessage Ranks::await_any(size_t rank) {
  std::unique_lock lock(mutex_);
  std::deque<RankMessage>& inbox = seat_of(rank).inbox;
  delivered_.wait(lock, [&] { return disruption_ || is_abandoned_ || !inbox.empty(); });
  throw_if_disrupted(lock);
  RankMessage message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

bool Ranks::is_answered_within(size_t rank, Seconds patience) {
  std::unique_lock lock(mutex_);
  return delivered_.wait_for(lock, patience,
                             [&] { return disruption_ || is_abandoned_ || !seat_of(rank).inbox.empty(); });
}

Gauges Ranks::gauges(size_t seat) const {
  const std::scoped_lock lock(mutex_);
  return seats_[seat].pulse.gauges;
}

bool Ranks::has_answered(size_t rank) const {
  const std::scoped_lock lock(mutex_);
  return !seats_[lineup_[rank]].inbox.empty();
}

std::vector<Fault> Ranks::take_faults() {
  std::unique_lock lock(mutex_);
  await_the_cause(lock);
  has_faults_ = false;
  return std::exchange(faults_, {});
}

std::optional<std::string> Ranks::disruption() const {
  const std::scoped_lock lock(mutex_);
  return disruption_;
}

void Ranks::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  delivered_.notify_all();
}

}  // namespace yoke

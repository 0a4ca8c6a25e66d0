// How the processes of Ranks are started, halted and replaced.
#include <algorithm>
#include <numeric>

#include "base/platform.h"
#include "cluster/local_rank.h"
#include "cluster/ranks.h"
#include "cluster/remote_rank.h"

namespace yoke {
namespace {

// For a process to end its Step, or for one that was killed to give back its memory.
constexpr Seconds kTimeToHalt{60};

}  // namespace

Ranks::Ranks(size_t seats, Options options) : options_(std::move(options)), seats_(seats) {}

Ranks::Ranks(std::span<const Node> nodes, const std::filesystem::path& program, Seconds deadline)
    : Ranks(nodes.size(), {program, deadline}) {
  std::vector<size_t> all(nodes.size());
  std::iota(all.begin(), all.end(), 0);
  line_up(std::move(all), nodes);
  for (size_t seat = 0; seat < nodes.size(); ++seat) {
    const Node& node = nodes[seat];
    try {
      if (node.is_local()) {
        start_local(seat);
      } else {
        attach(seat, NodeClient(node.route, node.key).claim({host_name(), "", "", options_.deadline.count()}));
      }
    } catch (const Error& error) {
      fail("{}: {}", seats_[seat].name, error.what());
    }
  }
}

Ranks::~Ranks() {
  if (disruption()) kill();
  for (const Seat& seat : seats_) {
    if (seat.handle) seat.handle->dismiss();
  }
  for (Seat& seat : seats_) seat.handle.reset();  // Their threads use the other seats.
}

void Ranks::kill() {
  for (const Seat& seat : seats_) {
    if (seat.handle) seat.handle->kill();
  }
  close_parcels();
}

void Ranks::close_parcels() {
  const std::scoped_lock lock(mutex_);
  for (Seat& seat : seats_) {
    if (seat.parcels) seat.parcels->close();
  }
}

RankHandle::Listener Ranks::listener_for(size_t seat) {
  return [this, seat](RankMessage message) { deliver(seat, std::move(message)); };
}

bool Ranks::is_cut_off(size_t seat) const {
  const std::scoped_lock lock(mutex_);
  return seats_[seat].is_cut_off;
}

void Ranks::renew(Seat& seat) {
  seat.share.clear();
  seat.is_new = true;
  seat.has_failed = false;
  seat.pulse_time = {};
  seat.pulse.gauges = {};
}

// What the old process or connection has yet to say is of no interest.
void Ranks::vacate(size_t index) {
  Seat& seat = seats_[index];
  std::unique_lock lock(mutex_);
  seat.halt = Halt{.restarts = true};
  seat.is_cut_off = true;
  lock.unlock();
  if (seat.handle) seat.handle->kill();
  seat.handle.reset();
  lock.lock();
  seat.halt.reset();
  seat.is_cut_off = false;
  renew(seat);
}

void Ranks::start_local(size_t index) {
  vacate(index);
  Seat& seat = seats_[index];
  seat.is_local = true;
  seat.handle =
      std::make_unique<LocalRank>(options_.program, std::vector<std::string>(), options_.deadline, listener_for(index));
}

void Ranks::attach(size_t index, NodeLease lease) {
  Seat& seat = seats_[index];
  std::unique_lock lock(mutex_);
  // Nothing is known of a process whose restart was asked for, and not confirmed.
  const bool is_sound = !seat.has_failed && !(seat.halt && seat.halt->restarts);
  std::string share = is_sound ? seat.share : "";
  lock.unlock();
  vacate(index);
  if (lease.node.is_taken_over) {
    lock.lock();
    seat.share = std::move(share);
    seat.is_new = false;
    seat.halt = Halt{.restarts = !is_sound};  // Only reset() sends one that will be answered.
    lock.unlock();
  }
  seat.handle = std::make_unique<RemoteRank>(std::move(lease.channel), options_.deadline, listener_for(index));
}

void Ranks::reset() {
  std::vector<std::pair<size_t, Halt>> halts;
  {
    const std::scoped_lock lock(mutex_);
    if (is_abandoned_) fail("the ranks were given up");
    // One that came since take_faults() would otherwise be forgotten.
    if (!faults_.empty()) throw Disruption(faults_.front().message);
    complaint_.reset();
    disruption_.reset();
    for (size_t index = 0; index < seats_.size(); ++index) {
      Seat& seat = seats_[index];
      seat.inbox.clear();
      seat.parcels.emplace([this, &seat](std::string bytes) {
        if (disruption() || !seat.handle->await_room()) return false;
        seat.handle->send(encode(HeadMessage(Parcel{std::move(bytes)})));
        return true;
      });
      seat.orders = 0;
      seat.pulse_time = {};
      if (!seat.handle || (seat.is_new && !seat.has_failed && !seat.halt)) continue;
      seat.halt = Halt{++halts_, seat.has_failed || seat.share.empty()};
      if (seat.halt->restarts) renew(seat);
      halts.emplace_back(index, *seat.halt);
    }
  }
  for (const auto& [index, halt] : halts) {
    const Seat& seat = seats_[index];
    seat.is_local&& halt.restarts ? seat.handle->kill() : seat.handle->send(encode(HeadMessage(halt)));
  }
  for (const auto& [index, halt] : halts) {
    if (seats_[index].is_local && halt.restarts) start_local(index);
  }
  await_halts();
}

void Ranks::await_halts() {
  std::unique_lock lock(mutex_);
  const auto is_halting = [](const Seat& seat) { return seat.halt.has_value(); };
  const Seconds patience = kTimeToHalt + options_.deadline;
  if (!delivered_.wait_for(lock, patience,
                           [&] { return disruption_ || is_abandoned_ || std::ranges::none_of(seats_, is_halting); })) {
    const size_t late = std::ranges::find_if(seats_, is_halting) - seats_.begin();
    take_failure(late, {fmt::format("it did not halt in {:g} s", patience.count()), FaultKind::stall});
  }
  throw_if_disrupted(lock);
}

void Ranks::line_up(std::vector<size_t> seats, std::span<const Node> nodes) {
  const std::scoped_lock lock(mutex_);
  lineup_ = std::move(seats);
  for (size_t index = 0; index < seats_.size(); ++index) {
    seats_[index].is_lined_up = false;
    seats_[index].name = fmt::format("node {}", index);
  }
  for (size_t rank = 0; rank < size(); ++rank) {
    Seat& seat = seat_of(rank);
    seat.is_lined_up = true;
    seat.name =
        nodes[rank].is_local() ? fmt::format("rank {}", rank) : fmt::format("rank {} ({})", rank, nodes[rank].label());
  }
}

}  // namespace yoke

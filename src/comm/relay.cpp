#include "comm/relay.h"

#include <algorithm>
#include <cstring>

namespace yoke {
namespace {

constexpr Seconds kIdleSleep{0.05}, kBusySleep{0.001}, kFarewellTime{0.1};

}  // namespace

Relay::Relay(size_t rank, std::vector<std::unique_ptr<Cable>> cables, const std::vector<Duty>& duties)
    : rank_(rank), owned_cables_(std::move(cables)) {
  for (const auto& cable : owned_cables_) cables_.push_back(cable.get());
  for (const Duty& duty : duties) queues_[tags::make(duty.flow, {})].duty = duty;
  thread_ = std::thread(&Relay::serve, this);
}

void Relay::stop_listening() const {
  for (const Cable* cable : cables_) cable->stop_listening();
}

void Relay::finish(const std::string& failure) {
  if (!thread_.joinable()) return;
  stopping_ = true;
  thread_.join();

  const auto serve_until_ended = [&](Seconds silence) {
    const auto has_ended = [](const auto& entry) { return entry.second.has_ended; };
    for (Clock::time_point busy = Clock::now(); Clock::now() - busy < silence;) {
      if (!has_parcels() && std::ranges::all_of(queues_, has_ended)) return;
      if (step()) {
        busy = Clock::now();
      } else {
        pause();
      }
    }
  };
  if (failure.empty()) serve_until_ended(kRelayLinger);
  for (auto& [bits, queue] : queues_) {
    const Flow flow = queue.duty.flow;
    end(queue, !failure.empty() ? failure
                                : fmt::format("rank {} left the group while it still relayed between ranks {} and {}",
                                              rank_, flow.sender, flow.receiver));
  }
  serve_until_ended(kFarewellTime);

  for (auto& [bits, queue] : queues_) {
    for (const Parcel& parcel : queue.leaving) queue.duty.to.cable->abandon(*parcel.transfer);
  }
}

void Relay::serve() {
  while (!stopping_) {
    if (!step()) pause();
  }
}

void Relay::pause() const { Cable::sleep(cables_, has_parcels() ? kBusySleep : kIdleSleep); }

bool Relay::has_parcels() const {
  return std::ranges::any_of(
      queues_, [](const auto& entry) { return !entry.second.arriving.empty() || !entry.second.leaving.empty(); });
}

bool Relay::step() {
  bool was_busy = false;
  for (Cable* cable : cables_) was_busy |= collect(*cable);
  for (auto& [bits, queue] : queues_) was_busy |= pass_on(queue);
  if (was_busy) return true;

  // Only now is it certain that all that a lost neighbour sent has been passed on.
  for (auto& [bits, queue] : queues_) {
    const Neighbour& from = queue.duty.from;
    const char* fault = from.cable->fault(from.endpoint);
    if (fault == nullptr || queue.has_ended) continue;
    end(queue, fmt::format("lost rank {} ({}); see whether it crashed or was killed", from.rank, fault));
    was_busy = true;
  }
  return was_busy;
}

bool Relay::collect(Cable& cable) {
  const bool was_busy = cable.progress();
  while (const std::optional<Cable::Arrival> arrival = cable.take_arrival()) {
    const auto queue = queues_.find(arrival->tag & tags::kFlowBits);
    if (queue == queues_.end() || queue->second.has_ended) {
      cable.abandon(cable.receive(*arrival, {}));
      continue;
    }
    Parcel& parcel = append_parcel(queue->second.arriving, arrival->tag, arrival->bytes);
    parcel.transfer = cable.receive(*arrival, std::span(parcel.storage).first(parcel.bytes));
  }
  return was_busy;
}

bool Relay::pass_on(Queue& queue) {
  bool was_busy = false;
  while (!queue.arriving.empty()) {
    const std::optional<Cable::Outcome> outcome = Cable::poll(*queue.arriving.front().transfer);
    if (!outcome) break;
    was_busy = true;
    if (outcome->error == nullptr) {
      send_first_arrival(queue);
    } else {
      spare_.splice(spare_.begin(), queue.arriving, queue.arriving.begin());
      end(queue, fmt::format("lost rank {} ({})", queue.duty.from.rank, outcome->error));
    }
  }
  // A send that fails needs no handling here: the opposite flow reports the loss.
  while (!queue.leaving.empty() && Cable::poll(*queue.leaving.front().transfer)) {
    spare_.splice(spare_.begin(), queue.leaving, queue.leaving.begin());
    was_busy = true;
  }
  return was_busy;
}

Relay::Parcel& Relay::append_parcel(std::list<Parcel>& list, uint64_t tag, size_t bytes) {
  if (spare_.empty()) spare_.emplace_back();
  list.splice(list.end(), spare_, spare_.begin());
  Parcel& parcel = list.back();
  if (parcel.storage.size() < bytes) parcel.storage.resize(bytes);
  parcel.tag = tag;
  parcel.bytes = bytes;
  return parcel;
}

void Relay::send_first_arrival(Queue& queue) {
  const Neighbour& to = queue.duty.to;
  Parcel& parcel = queue.arriving.front();
  if (tags::topic_of(parcel.tag) == Topic::membership) queue.has_ended = true;
  if (to.cable->fault(to.endpoint) != nullptr) {
    spare_.splice(spare_.begin(), queue.arriving, queue.arriving.begin());
    return;
  }
  parcel.transfer = to.cable->send(to.endpoint, parcel.tag, std::span(parcel.storage).first(parcel.bytes));
  queue.leaving.splice(queue.leaving.end(), queue.arriving, queue.arriving.begin());
}

void Relay::end(Queue& queue, const std::string& reason) {
  if (queue.has_ended) return;
  for (const Parcel& parcel : queue.arriving) queue.duty.from.cable->abandon(*parcel.transfer);
  abandoned_.splice(abandoned_.end(), queue.arriving);
  Parcel& farewell = append_parcel(queue.arriving, tags::make(queue.duty.flow, Topic::membership),
                                   std::min(reason.size(), kLongestFarewell));
  std::memcpy(farewell.storage.data(), reason.data(), farewell.bytes);
  send_first_arrival(queue);
}

}  // namespace yoke

#include "comm/meeting.h"

#include <algorithm>

#include "comm/paths.h"

namespace yoke {
namespace {

constexpr Seconds kIdlePoll{0.02}, kBusyPoll{0.001};

}  // namespace

Meeting::Meeting(const GroupOptions& options, const std::atomic<bool>& cancelled, std::vector<Port>& ports)
    : rank_(options.rank),
      size_(options.size),
      deadline_(options.deadline),
      cancelled_(cancelled),
      gossip_(rank_, size_),
      doors_(ports) {}

std::vector<std::vector<Reach>> Meeting::explore(const std::vector<Address>& addresses) {
  const uint32_t arrival = next_round_++, findings = next_round_++;
  gossip_.post(arrival, {});
  calls_.emplace(rank_, addresses);
  wait_for(
      [&] {
        std::vector<bool> is_present(size_);
        for (size_t rank = 0; rank < size_; ++rank) is_present[rank] = gossip_.find(arrival, rank) != nullptr;
        return calls_->advance(gossip_, is_present);
      },
      kIdlePoll);
  gossip_.post(findings, to_bytes(calls_->outcomes()));
  calls_.reset();

  // Only ranks that someone has reached are waited for, so a cluster in two parts finds that out at once.
  std::vector<std::vector<Reach>> reaches(size_);
  std::vector<size_t> reached = {rank_};
  for (size_t next = 0; next < reached.size(); ++next) {
    const size_t rank = reached[next];
    wait_for([&] { return gossip_.find(findings, rank) == nullptr ? std::optional(rank) : std::nullopt; }, kIdlePoll);
    reaches[rank] = from_bytes<std::vector<Reach>>(*gossip_.find(findings, rank));
    for (const Reach& reach : reaches[rank]) {
      if (reach.failure.empty() && std::ranges::count(reached, reach.peer) == 0) reached.push_back(reach.peer);
    }
  }
  for (size_t rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(reached, rank) == 0) fail_for_no_route(addresses, reaches, {}, rank_, rank);
  }
  doors_.reset();
  return reaches;
}

std::vector<std::string> Meeting::gather_bytes(const std::string& own, const std::function<void()>& meanwhile) {
  const uint32_t round = next_round_++;
  gossip_.post(round, own);
  std::vector<std::string> values;
  wait_for(
      [&]() -> std::optional<size_t> {
        if (meanwhile) meanwhile();
        while (values.size() < size_) {
          const std::string* value = gossip_.find(round, values.size());
          if (value == nullptr) return values.size();
          values.push_back(*value);
        }
        return gossip_.peer_with_unsent();  // Others may hear of a post only through this rank.
      },
      meanwhile ? kBusyPoll : kIdlePoll);
  return values;
}

void Meeting::wait_for(const std::function<std::optional<size_t>()>& awaited, Seconds poll_interval) {
  const Clock::time_point start = Clock::now();
  std::vector<pollfd> sockets;
  while (true) {
    if (doors_) doors_->advance(gossip_, size_);
    gossip_.advance();
    const std::optional<size_t> peer = awaited();
    if (!peer) return;
    gossip_.require_intact();
    if (cancelled_) fail<PeerError>("rank {} was cancelled", rank_);
    if (Clock::now() - start > deadline_) {
      fail<PeerError>("rank {} did not answer rank {} within {:g} s; see whether it is frozen or overloaded", *peer,
                      rank_, deadline_.count());
    }

    sockets.clear();
    gossip_.list_sockets(sockets);
    if (doors_) doors_->list_sockets(sockets);
    if (calls_) calls_->list_sockets(sockets);
    poll(sockets.data(), sockets.size(), static_cast<int>(poll_interval.count() * 1000));
  }
}

}  // namespace yoke

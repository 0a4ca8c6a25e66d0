#include "cluster/ranks.h"

#include "cluster/local_rank.h"
#include "cluster/remote_rank.h"

namespace yoke {

Ranks::Ranks(std::span<const Node> nodes, const std::filesystem::path& program) : inboxes_(nodes.size()) {
  for (size_t rank = 0; rank < nodes.size(); ++rank) {
    names_.push_back(nodes[rank].is_local() ? fmt::format("rank {}", rank)
                                            : fmt::format("rank {} ({})", rank, nodes[rank].label()));
    parcels_.emplace_back([this, rank](std::string bytes) {
      if (!handles_[rank]->await_room()) return false;
      send(rank, Parcel{std::move(bytes)});
      return true;
    });
  }
  for (size_t rank = 0; rank < nodes.size(); ++rank) {
    const auto listener = [this, rank](RankMessage message) { deliver(rank, std::move(message)); };
    try {
      if (nodes[rank].is_local()) {
        handles_.push_back(std::make_unique<LocalRank>(program, std::vector<std::string>(), listener));
      } else {
        handles_.push_back(std::make_unique<RemoteRank>(nodes[rank], listener));
      }
    } catch (const Error& error) {
      fail("{}: {}", names_[rank], error.what());
    }
  }
}

Ranks::~Ranks() {
  for (const auto& handle : handles_) handle->dismiss();
}

void Ranks::kill() {
  for (const auto& handle : handles_) handle->kill();
  for (MailboxLink& link : parcels_) link.close();
}

void Ranks::broadcast(const HeadMessage& message) {
  const std::string bytes = encode(message);
  for (const auto& handle : handles_) handle->send(bytes);
}

std::vector<Joined> Ranks::join(std::span<const Node> nodes, Transport transport, Seconds deadline) {
  for (size_t rank = 0; rank < size(); ++rank) {
    send(rank, Join{rank, size(), transport, deadline.count(), spans_machines(nodes), nodes[rank].hints});
  }
  Connect connect;
  for (Joining& joining : await_all<Joining>()) connect.addresses.push_back(std::move(joining.address));
  broadcast(connect);
  return await_all<Joined>();
}

void Ranks::deliver(size_t rank, RankMessage message) {
  if (auto* parcel = std::get_if<Parcel>(&message)) return parcels_[rank].deliver(std::move(parcel->bytes));
  {
    const std::scoped_lock lock(mutex_);
    std::deque<RankMessage>& inbox = inboxes_[rank];
    // A rank that has said why it fails adds nothing by ending.
    if (!inbox.empty() && std::holds_alternative<Failure>(inbox.back())) return;
    const auto* failure = std::get_if<Failure>(&message);
    if (failure != nullptr && (!failure_ || (failure_->blames_peer && !failure->blames_peer))) {
      failure_ = Failure{fmt::format("{}: {}", names_[rank], failure->message), failure->blames_peer};
    }
    inbox.push_back(std::move(message));
  }
  delivered_.notify_all();
}

RankMessage Ranks::await_any(size_t rank) {
  std::unique_lock lock(mutex_);
  std::deque<RankMessage>& inbox = inboxes_[rank];
  delivered_.wait(lock, [&] { return failure_ || !inbox.empty(); });
  if (failure_) {
    constexpr std::chrono::seconds kTimeForTheCause{1};
    delivered_.wait_for(lock, kTimeForTheCause, [&] { return !failure_->blames_peer; });
    failure_->blames_peer = false;  // Settled: the deaths that follow are not the cause.
    kill();
    throw Error(failure_->message);
  }
  RankMessage message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

std::optional<std::string> Ranks::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_ ? std::optional(failure_->message) : std::nullopt;
}

}  // namespace yoke

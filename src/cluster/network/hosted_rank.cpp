#include "cluster/network/hosted_rank.h"

#include <algorithm>
#include <utility>

#include "cluster/rank.h"

namespace yoke {

HostedRank::HostedRank(Channel& head, std::filesystem::path program, WeightStore store, Seconds deadline)
    : program_(std::move(program)), store_(std::move(store)), deadline_(deadline), head_(&head) {
  start();
}

void HostedRank::start() {
  rank_.emplace(program_, rank_arguments(store_), deadline_,
                [this](const RankMessage& message) { tell_head(message); });
}

void HostedRank::restart(const Halt& halt) {
  if (rank_) rank_->kill();
  rank_.reset();
  {
    const std::scoped_lock lock(mutex_);
    failure_.reset();
  }
  tell_head(Halted{halt.serial});
  try {
    start();
  } catch (const std::exception& error) {
    tell_head(Failure{error.what()});
  }
}

void HostedRank::tell_head(const RankMessage& message) {
  const std::scoped_lock lock(mutex_);
  // A rank that has lost its peers is sound itself, and one that ends after its head has left is meant to.
  const auto* failure = std::get_if<Failure>(&message);
  if (failure != nullptr && failure->kind != FaultKind::link && !has_head_left_ && !failure_) failure_ = *failure;
  if (to_head_ != nullptr) to_head_->post(encode(message));
}

bool HostedRank::pass_to(Channel& head) {
  const std::scoped_lock lock(mutex_);
  if (has_head_left_) return false;
  std::exchange(head_, &head)->close();
  return true;
}

Channel::Status HostedRank::pass_messages(Channel& head) {
  const std::string heartbeat = encode(HeadMessage(Heartbeat()));
  std::string bytes;
  Channel::Status status{};
  try {
    while ((status = head.receive(bytes, patience())) == Channel::Status::received) {
      if (const std::optional<Halt> halt = as_halt(bytes); halt && halt->restarts) {
        restart(*halt);
      } else if (rank_ && bytes != heartbeat) {
        rank_->send(bytes);
      }
    }
  } catch (const std::bad_alloc&) {
    return Channel::Status::closed;
  }
  return status;
}

std::optional<RankOutcome> HostedRank::serve(Channel& head) {
  const std::scoped_lock turn(serving_);
  Outbox to_head(head, encode(RankMessage(Heartbeat())));
  std::unique_lock lock(mutex_);
  to_head_ = &to_head;
  if (failure_) to_head.post(encode(*failure_));  // The previous channel may have lost it.
  lock.unlock();

  const Channel::Status status = pass_messages(head);
  lock.lock();
  to_head_ = nullptr;
  if (head_ != &head) return std::nullopt;
  has_head_left_ = true;
  const std::optional<Failure> failure = failure_;
  lock.unlock();

  if (status == Channel::Status::silent) {
    const std::string silence = fmt::format("the head was silent for {:g} s", patience().count());
    // For a head that was only suspended.
    to_head.post(encode(Failure{"the node let go, as " + silence, FaultKind::node}));
    if (rank_) rank_->kill();
    rank_.reset();
    return RankOutcome{1, silence};
  }
  const int exit_status = rank_ ? rank_->end() : 1;
  return failure ? RankOutcome{std::max(exit_status, 1), failure->message} : RankOutcome();
}

}  // namespace yoke

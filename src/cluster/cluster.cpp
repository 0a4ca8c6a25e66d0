#include "cluster/cluster.h"

namespace yoke {

Cluster::Cluster(const Deployment& deployment)
    : inboxes_(deployment.loads.size()), result_rank_(deployment.plan.stages.back().team.begin) {
  try {
    start(deployment);
  } catch (...) {
    kill_ranks();
    throw;
  }
}

Cluster::~Cluster() {
  if (steps_in_flight_ != 0) kill_ranks();
  for (LocalRank& rank : ranks_) rank.dismiss();
}

void Cluster::start(const Deployment& deployment) {
  for (size_t rank = 0; rank < inboxes_.size(); ++rank) {
    ranks_.emplace_back(deployment.rank_program,
                        [this, rank](RankMessage message) { deliver(rank, std::move(message)); });
    ranks_.back().send(encode(deployment.loads[rank]));
  }
  Connect connect;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) connect.addresses.push_back(await<Joining>(rank).address);
  broadcast(connect);
  await_reports();
}

void Cluster::kill_ranks() {
  for (LocalRank& rank : ranks_) rank.kill();
}

void Cluster::broadcast(const HeadMessage& message) {
  const std::string bytes = encode(message);
  for (LocalRank& rank : ranks_) rank.send(bytes);
}

void Cluster::deliver(size_t rank, RankMessage message) {
  {
    const std::scoped_lock lock(mutex_);
    std::deque<RankMessage>& inbox = inboxes_[rank];
    // A rank that has said why it fails adds nothing by ending.
    if (!inbox.empty() && std::holds_alternative<Failure>(inbox.back())) return;
    const auto* failure = std::get_if<Failure>(&message);
    if (failure != nullptr && (!failure_ || (failure_->blames_peer && !failure->blames_peer))) {
      failure_ = Failure{fmt::format("rank {}: {}", rank, failure->message), failure->blames_peer};
    }
    inbox.push_back(std::move(message));
  }
  delivered_.notify_all();
}

template <class Message>
Message Cluster::await(size_t rank) {
  std::unique_lock lock(mutex_);
  std::deque<RankMessage>& inbox = inboxes_[rank];
  delivered_.wait(lock, [&] { return failure_ || !inbox.empty(); });
  if (failure_) {
    constexpr std::chrono::seconds kTimeForTheCause{1};
    delivered_.wait_for(lock, kTimeForTheCause, [&] { return !failure_->blames_peer; });
    failure_->blames_peer = false;  // Settled: the deaths that follow are not the cause.
    kill_ranks();
    throw Error(failure_->message);
  }
  if (!std::holds_alternative<Message>(inbox.front())) fail("rank {} answered out of order", rank);
  Message message = std::get<Message>(std::move(inbox.front()));
  inbox.pop_front();
  return message;
}

std::optional<std::string> Cluster::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_ ? std::optional(failure_->message) : std::nullopt;
}

void Cluster::submit(Step step) {
  ++steps_in_flight_;
  broadcast(std::move(step));
}

StepResult Cluster::next_result() {
  auto result = await<StepResult>(result_rank_);
  --steps_in_flight_;
  return result;
}

std::vector<Report> Cluster::await_reports() {
  std::vector<Report> all(ranks_.size());
  for (size_t rank = 0; rank < all.size(); ++rank) all[rank] = await<Report>(rank);
  return all;
}

std::vector<Report> Cluster::reports() {
  broadcast(AskReport());
  return await_reports();
}

}  // namespace yoke

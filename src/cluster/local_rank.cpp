#include "cluster/local_rank.h"

#include <unistd.h>

#include <csignal>

#include "cluster/rank.h"

namespace yoke {

LocalRank::LocalRank(const std::filesystem::path& program, std::vector<std::string> arguments, Seconds deadline,
                     Listener listener)
    : LocalRank(program, std::move(arguments), deadline, std::move(listener), Channel::make_socket_pair()) {}

LocalRank::LocalRank(const std::filesystem::path& program, std::vector<std::string> arguments, Seconds deadline,
                     Listener listener, std::pair<Descriptor, Descriptor> sockets)
    : RankHandle(std::make_unique<Channel>(std::move(sockets.first)), std::move(listener)) {
  arguments.insert(arguments.begin(), {program.string(), "rank"});
  std::promise<void> started;
  std::future<void> start = started.get_future();
  // The listening thread is the child's parent, since it lives exactly as long as the child should.
  listening_ = std::async(std::launch::async, [&, deadline, started = std::move(started)]() mutable {
    try {
      if (program.empty()) {
        rank_thread_ = std::thread(serve_as_thread_rank, std::move(sockets.second));
      } else {
        const Descriptor socket = std::move(sockets.second);
        // Standard output holds the head's results and nothing else.
        process_.emplace(std::move(arguments), std::vector{socket.number(), STDERR_FILENO},
                         ChildProcess::Orphaned::dies);
      }
    } catch (...) {
      return started.set_exception(std::current_exception());
    }
    started.set_value();
    watch(deadline);
  });
  start.get();
}

int LocalRank::end() {
  dismiss();
  if (listening_.wait_for(kTimeToLeave) != std::future_status::ready) kill();
  listening_.wait();
  if (rank_thread_.joinable()) rank_thread_.join();
  return process_ ? process_->wait() : 0;
}

void LocalRank::kill() {
  if (process_) process_->signal(SIGKILL);
}

void LocalRank::watch(Seconds deadline) {
  const std::string problem = listen(process_ ? std::optional(deadline) : std::nullopt);
  if (!process_) return listener_(Failure{"its thread " + (problem.empty() ? "ended" : problem), FaultKind::crash});
  if (problem.empty()) {
    return listener_(
        Failure{fmt::format("process {} {}", process_->id(), describe_status(process_->wait())), FaultKind::crash});
  }
  kill();
  listener_(Failure{fmt::format("process {} {}", process_->id(), problem), FaultKind::freeze});
  process_->wait();
}

}  // namespace yoke

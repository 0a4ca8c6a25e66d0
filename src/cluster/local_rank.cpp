#include "cluster/local_rank.h"

#include "cluster/rank.h"

namespace yoke {
namespace {

constexpr std::chrono::seconds kSilenceLimit{10}, kTimeToLeave{2};

}  // namespace

LocalRank::LocalRank(const std::filesystem::path& program, Listener listener)
    : LocalRank(program, std::move(listener), Channel::make_socket_pair()) {}

LocalRank::LocalRank(const std::filesystem::path& program, Listener listener, std::pair<Descriptor, Descriptor> sockets)
    : channel_(std::move(sockets.first)), listener_(std::move(listener)) {
  std::promise<void> started;
  std::future<void> start = started.get_future();
  // The listening thread is the child's parent, since it lives exactly as long as the child should.
  listening_ = std::async(std::launch::async, [&, started = std::move(started)]() mutable {
    try {
      if (program.empty()) {
        rank_thread_ = std::thread(serve_as_rank, std::move(sockets.second));
      } else {
        process_.emplace(program, std::vector<std::string>{"rank"}, std::move(sockets.second));
      }
    } catch (...) {
      return started.set_exception(std::current_exception());
    }
    started.set_value();
    listener_(Failure{listen()});
  });
  start.get();
}

LocalRank::~LocalRank() {
  dismiss();
  if (listening_.wait_for(kTimeToLeave) != std::future_status::ready) kill();
  listening_.wait();
  if (rank_thread_.joinable()) rank_thread_.join();
}

void LocalRank::kill() {
  if (process_) process_->kill();
}

std::string LocalRank::listen() {
  const auto patience = process_ ? std::optional<std::chrono::milliseconds>(kSilenceLimit) : std::nullopt;
  std::string problem;
  try {
    std::string bytes;
    Channel::Status status{};
    while ((status = channel_.receive(bytes, patience)) == Channel::Status::received) {
      RankMessage message = decode_rank_message(bytes);
      if (!std::holds_alternative<Heartbeat>(message)) listener_(std::move(message));
    }
    if (status == Channel::Status::silent) problem = fmt::format("has not answered for {} s", kSilenceLimit.count());
  } catch (const std::exception& error) {
    problem = fmt::format("is not understood: {}", error.what());
  }
  if (!process_) return "its thread " + (problem.empty() ? "ended" : problem);
  if (!problem.empty()) kill();
  const std::string end = process_->wait();
  return fmt::format("process {} {}", process_->id(), problem.empty() ? end : problem);
}

}  // namespace yoke

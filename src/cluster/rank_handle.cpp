#include "cluster/rank_handle.h"

namespace yoke {

RankHandle::RankHandle(std::unique_ptr<Channel> channel, Listener listener, std::string heartbeat)
    : channel_(std::move(channel)), listener_(std::move(listener)), outbox_(*channel_, std::move(heartbeat)) {}

std::string RankHandle::listen(std::optional<Seconds> deadline) {
  // A program can take a while to load from a cold disk.
  std::optional<Seconds> patience = deadline ? std::optional(std::max<Seconds>(*deadline, kSilenceLimit)) : deadline;
  try {
    std::string bytes;
    Channel::Status status{};
    while ((status = channel_->receive(bytes, patience)) == Channel::Status::received) {
      patience = deadline;
      RankMessage message = decode_rank_message(bytes);
      if (!std::holds_alternative<Heartbeat>(message)) listener_(std::move(message));
    }
    return status == Channel::Status::silent ? fmt::format("has not answered for {:g} s", patience->count()) : "";
  } catch (const std::exception& error) {
    return fmt::format("is not understood: {}", error.what());
  }
}

}  // namespace yoke

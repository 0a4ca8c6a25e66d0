#include "cluster/rank_handle.h"

namespace yoke {

RankHandle::RankHandle(std::unique_ptr<Channel> channel, Listener listener, std::string heartbeat)
    : channel_(std::move(channel)), listener_(std::move(listener)), outbox_(*channel_, std::move(heartbeat)) {}

std::string RankHandle::listen(bool minds_silence) {
  const auto patience = minds_silence ? std::optional<std::chrono::milliseconds>(kSilenceLimit) : std::nullopt;
  try {
    std::string bytes;
    Channel::Status status{};
    while ((status = channel_->receive(bytes, patience)) == Channel::Status::received) {
      RankMessage message = decode_rank_message(bytes);
      if (!std::holds_alternative<Heartbeat>(message)) listener_(std::move(message));
    }
    return status == Channel::Status::silent ? fmt::format("has not answered for {} s", kSilenceLimit.count()) : "";
  } catch (const std::exception& error) {
    return fmt::format("is not understood: {}", error.what());
  }
}

}  // namespace yoke

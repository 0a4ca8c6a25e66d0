#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "cluster/stream.h"

namespace yoke {

// Whole messages, in order, over a stream. Any thread may send; one at a time receives.
class Channel {
 public:
  enum class Status { received, closed, silent };

  explicit Channel(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}
  explicit Channel(Descriptor socket) : Channel(std::make_unique<Stream>(std::move(socket))) {}
  static std::pair<Descriptor, Descriptor> make_socket_pair();

  // False if the other end has gone or, given `patience`, takes nothing for so long.
  bool send(std::string_view message, std::optional<Seconds> patience = {});
  // Sends a short message if that needs no waiting, and says whether it did.
  bool try_send(std::string_view message);
  // Gives up once nothing has come for `patience`, not counting time for which this process was suspended.
  Status receive(std::string& message, std::optional<Seconds> patience = {});
  // The other end reads what was sent, and then finds the channel closed.
  void finish_sending();
  // Ends both directions, and with them every send and receive in progress.
  void close();

  const Descriptor& socket() const { return stream_->socket(); }

 private:
  bool write_frame(std::string_view message, std::optional<Seconds> patience);
  Status read(std::span<char> destination, std::optional<Seconds> patience);
  bool await(short events, std::optional<Seconds> patience) const;

  std::unique_ptr<Stream> stream_;
  std::mutex sending_;
};

}  // namespace yoke

#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

namespace yoke {

// Whole messages, in order, over a stream socket. Any thread may send; one at a time receives.
class Channel {
 public:
  enum class Status { received, closed, silent };

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  static std::pair<Descriptor, Descriptor> make_socket_pair();

  // False if the other end has gone.
  bool send(std::string_view message);
  // Gives up once nothing has come for `patience`, not counting time for which this process was suspended.
  Status receive(std::string& message, std::optional<std::chrono::milliseconds> patience = {});
  // The other end reads what was sent, and then finds the channel closed.
  void finish_sending();

 private:
  Status read(char* data, size_t size, std::optional<std::chrono::milliseconds> patience);

  Descriptor socket_;
  std::mutex sending_;
};

}  // namespace yoke

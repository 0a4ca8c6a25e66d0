#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <thread>

#include "cluster/channel.h"
#include "cluster/child_process.h"
#include "cluster/messages.h"

namespace yoke {

// The head's handle on a rank on this machine: `program rank` as a child process or, without a program, a thread.
class LocalRank {
 public:
  // Called on a thread of this object's with each message but heartbeats, and finally with a Failure that says how
  // the rank ended.
  using Listener = std::function<void(RankMessage)>;

  LocalRank(const std::filesystem::path& program, Listener listener);
  LocalRank(const LocalRank&) = delete;
  LocalRank& operator=(const LocalRank&) = delete;
  ~LocalRank();

  // A rank that has gone is the listener's news, so this does not throw.
  void send(std::string_view encoded_message) { channel_.send(encoded_message); }
  // Lets the rank end by itself once it has done what it was sent.
  void dismiss() { channel_.finish_sending(); }
  // Ends a child process at once.
  void kill();

 private:
  LocalRank(const std::filesystem::path& program, Listener listener, std::pair<Descriptor, Descriptor> sockets);
  std::string listen();

  Channel channel_;
  Listener listener_;
  std::optional<ChildProcess> process_;
  std::thread rank_thread_;
  std::future<void> listening_;
};

}  // namespace yoke

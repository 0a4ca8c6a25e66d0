#pragma once

#include <filesystem>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "cluster/child_process.h"
#include "cluster/rank_handle.h"

namespace yoke {

// A rank on this machine: `program rank arguments` as a child process or, without a program, a thread.
class LocalRank final : public RankHandle {
 public:
  // A process that is silent for `deadline` is killed.
  LocalRank(const std::filesystem::path& program, std::vector<std::string> arguments, Seconds deadline,
            Listener listener);
  ~LocalRank() override { end(); }

  void kill() override;
  // Dismisses the rank, and kills it if it lingers. Returns its exit status, as a shell would give it.
  int end();

 private:
  LocalRank(const std::filesystem::path& program, std::vector<std::string> arguments, Seconds deadline,
            Listener listener, std::pair<Descriptor, Descriptor> sockets);
  void watch(Seconds deadline);

  std::optional<ChildProcess> process_;
  std::thread rank_thread_;
  std::future<void> listening_;
};

}  // namespace yoke

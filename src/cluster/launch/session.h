#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/file.h"
#include "cluster/child_process.h"
#include "cluster/launch/agent.h"

namespace yoke::launch {

// One rank's agent, on this machine or over ssh. Its log appears on ours, labelled.
class Session {
 public:
  // An empty `ssh_target` means this machine. `program` is yoke's path there, or empty for the same as here or else
  // whichever is on the PATH.
  Session(std::string label, const std::string& ssh_target, const std::string& program);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const std::string& label() const { return label_; }

  // Nothing until it is known. Once it never will be, these throw, and leave it to the caller to name the rank.
  std::optional<Machine> machine();
  std::optional<uint16_t> node_port();

  void start_node(const Job& job, const std::string& key);
  // Its output and input are this process's.
  void start_head(const Job& job);

  // Once it has ended, and all of its log has been passed on. A command that we ended counts as a success.
  std::optional<int> status();
  bool has_output() const { return has_output_; }
  void end();

 private:
  void relay();
  void take_output(std::string_view bytes);
  void take_log(std::string_view bytes);
  void pass_on_input();
  void require_running() const;

  std::string label_;
  bool is_remote_;
  Descriptor input_, output_, log_;
  std::optional<ChildProcess> process_;
  std::string output_line_, log_line_;  // Not yet whole.
  std::atomic<bool> is_head_ = false, has_terminal_ = false, has_output_ = false, has_lost_output_ = false;

  std::mutex mutex_;
  std::optional<Machine> machine_;
  std::optional<uint16_t> port_;
  std::optional<int> status_;
  std::string fault_, last_log_line_;

  std::thread relay_thread_, input_thread_;
};

}  // namespace yoke::launch

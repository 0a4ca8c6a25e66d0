// macOS's sensor on Apple silicon. Each sample that powermetrics prints has these two lines, among others:
//
//   *** Sampled system activity (Thu Oct 15 10:00:00 2026 +0000) (103.21ms elapsed) ***
//   Combined Power (CPU + GPU + ANE): 5757 mW
#include <poll.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "cluster/child_process.h"
#include "cluster/energy/sensor.h"
#include "cluster/pipe.h"

namespace yoke::energy {
namespace {

class Powermetrics {
 public:
  explicit Powermetrics(const std::filesystem::path& program)
      : process_({program.string(), "--samplers", "cpu_power,gpu_power", "-i", "100", "-b", "1"},
                 {input_.reader.number(), output_.writer.number(), output_.writer.number()},
                 ChildProcess::Orphaned::dies) {}

  double joules() {
    for (pollfd ready{output_.reader.number(), POLLIN, 0}; ::poll(&ready, 1, 0) > 0;) {
      const std::string more = read_some(ready.fd);
      if (more.empty()) break;
      unread_ += more;
    }
    for (size_t end = 0; (end = unread_.find('\n')) != std::string::npos; unread_.erase(0, end + 1)) {
      take(unread_.substr(0, end));
    }
    return joules_;
  }

 private:
  void take(const std::string& line) {
    const auto number_after = [&](char mark) { return std::strtod(line.c_str() + line.rfind(mark) + 1, nullptr); };
    if (line.starts_with("*** Sampled system activity")) {
      sample_s_ = number_after('(') / 1e3;
    } else if (line.starts_with("Combined Power") && line.ends_with(" mW")) {
      joules_ += number_after(':') / 1e3 * std::exchange(sample_s_, 0);
    }
  }

  Pipe input_, output_;
  ChildProcess process_;
  std::string unread_;
  double sample_s_ = 0, joules_ = 0;
};

}  // namespace

bool add_powermetrics(Sensors& sensors, const std::filesystem::path& program, bool is_root) {
  if (std::error_code ignored; !std::filesystem::exists(program, ignored)) return false;
  if (!is_root) {
    sensors.notes.emplace_back("powermetrics needs root; run yoke with sudo on that machine");
    return false;
  }
  sensors.found.push_back({.id = "powermetrics",
                           .name = "powermetrics",
                           .covers = "the CPU, GPU and Neural Engine by Apple's model, without the memory",
                           .read = [running = std::make_shared<Powermetrics>(program)] { return running->joules(); },
                           .period = Seconds(0.02)});
  return true;
}

}  // namespace yoke::energy

#include "cluster/energy/meter.h"

#include <utility>

namespace yoke::energy {

Meter::Meter(Sensor sensor) : sensor_(std::move(sensor)), thread_([this] { watch(); }) {}

Meter::~Meter() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Meter::watch() {
  // The first value is of unknown age, so it only shows when the next one comes.
  std::optional<Reading> last;
  bool stood_still = false;
  std::unique_lock lock(mutex_);
  do {
    lock.unlock();
    const std::optional<double> joules = sensor_.read();
    const Clock::time_point now = Clock::now();
    lock.lock();
    if (!joules) continue;
    const bool has_moved = last && *joules > last->joules;
    if (has_moved) {
      // A sensor that is slower than this loop moved at some time since the last look.
      readings_.push_back({stood_still ? now - (now - last->moment) / 2 : now, *joules});
      changed_.notify_all();
    }
    stood_still = last && !has_moved;
    last = {now, *joules};
  } while (!changed_.wait_for(lock, sensor_.period, [this] { return is_ending_; }));
}

bool Meter::await_reading(Clock::time_point moment, Clock::time_point deadline) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, deadline, [&] { return !readings_.empty() && readings_.back().moment > moment; });
}

std::vector<Meter::Reading> Meter::take_readings() {
  const std::scoped_lock lock(mutex_);
  std::vector<Reading> taken = std::exchange(readings_, {});
  if (!taken.empty()) readings_.push_back(taken.back());
  return taken;
}

}  // namespace yoke::energy

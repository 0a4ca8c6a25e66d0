#include "cluster/rank_watch.h"

#include <sys/resource.h>

#include <cstdlib>
#include <ctime>
#include <utility>

#include "base/platform.h"

namespace yoke {
namespace {

using Task = Vitals::Task;

// Between two looks at a rank that has work. An idle one is looked at once for each Pulse.
constexpr std::chrono::milliseconds kBusyPeriod{100}, kBusyPulsePeriod{250};

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

RankWatch::RankWatch(Channel& channel, Inbox& inbox, Group& group, Notes& notes)
    : channel_(channel), inbox_(inbox), group_(group), notes_(notes), thread_([this] { run(); }) {}

RankWatch::~RankWatch() {
  {
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

void RankWatch::run() {
  Vitals vitals;
  Clock::time_point last_look = Clock::now(), last_pulse;
  for (std::unique_lock lock(mutex_); !has_ended_;) {
    const Vitals::Sight sight = look();
    const Clock::time_point now = Clock::now();
    Pulse pulse = vitals.take(sight, now - std::exchange(last_look, now));
    if (now - last_pulse >= kBusyPulsePeriod) {
      last_pulse = now;
      pulse.gauges = read_gauges(sight);
      // The compute thread may be beyond reach, and its memory must go.
      if (!channel_.send(encode(RankMessage(pulse))) && sight.task != Task::none) std::_Exit(EXIT_FAILURE);
    }
    const bool is_at_rest = pulse.state == Pulse::State::idle && pulse.seconds > 0;
    ended_.wait_for(lock, is_at_rest ? kHeartbeatPeriod : kBusyPeriod, [this] { return has_ended_; });
  }
}

Gauges RankWatch::read_gauges(const Vitals::Sight& sight) {
  Gauges gauges{
      .memory_bytes = resident_bytes(), .bytes_sent = sight.group.bytes_sent, .loaded_bytes = notes_.loaded_bytes};
  if (const std::unique_lock lock(notes_.gauging, std::try_to_lock); lock && notes_.power)
    notes_.power->fill_in(gauges);
  return gauges;
}

Vitals::Sight RankWatch::look() {
  inbox_.look_ahead();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Vitals::Sight sight{.task = notes_.task,
                      .has_mail = inbox_.has_mail(),
                      .messages = inbox_.taken(),
                      .orders = notes_.orders,
                      .cpu_s = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID),
                      .disk_reads = static_cast<uint64_t>(usage.ru_majflt + usage.ru_inblock),
                      .allowance_s = notes_.allowance_s,
                      .threads = notes_.threads};
  if (const std::unique_lock lock(notes_.regrouping, std::try_to_lock); lock) {
    sight.group = group_.activity();
    if (inbox_.holds_halt()) group_.cancel();
  }
  return sight;
}

}  // namespace yoke

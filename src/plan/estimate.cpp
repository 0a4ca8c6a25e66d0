#include "plan/estimate.h"

#include <algorithm>
#include <numeric>

#include "plan/timing.h"

namespace yoke {
namespace {

// A longer message moves only while its receiver waits for it, and holds up its sender until then.
constexpr double kBufferedBytes = 2e6;
// Of a long prompt's chunks only so many for each stage are timed, spread over the prompt, and stand for the rest.
constexpr size_t kTimedChunksPerStage = 4, kFewestTimedChunks = 16;

class Pipeline {
 public:
  Pipeline(ModelWork& model, const Hardware& hardware, const Placement& placement, const PlannedJob& job)
      : model_(model), hardware_(hardware), placement_(placement), job_(job) {
    const std::vector<Plan::Stage>& stages = placement.plan.stages;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      stages_.push_back({{model, hardware, placement, stage},
                         model.count_parts(stages[stage].layers, stage == 0, stage + 1 == stages.size())});
    }
  }

  TimeSpent prefill() const {
    const size_t tokens = job_.batch * job_.prompt_tokens, chunk = placement_.step_tokens;
    const size_t chunks = divide_up(tokens, chunk);
    const size_t timed = std::min(chunks, std::max(kFewestTimedChunks, kTimedChunksPerStage * stages_.size()));
    std::vector<Progress> progress(stages_.size());
    std::vector<double> finishes;
    for (size_t i = 0; i < timed; ++i) {
      size_t first = (i + 1 == timed ? chunks - 1 : i) * chunk;
      if (timed < chunks && i != 0 && i + 1 != timed && chunk < job_.prompt_tokens) {
        first = (job_.prompt_tokens - chunk) * (2 * i - 1) / (2 * (timed - 2));
      }
      const StepShape step = prefill_step(job_, {first, std::min(first + chunk, tokens)});
      finishes.push_back(pass_chunk(step, i == 0, i + 1 == timed, progress));
    }
    // The untimed chunks follow at the mean interval of those between the first and the last.
    double total = finishes.back();
    if (chunks > timed) {
      total +=
          (finishes[timed - 2] - finishes[0]) * static_cast<double>(chunks - timed) / static_cast<double>(timed - 2);
    }
    const TimeSpent& busiest = std::ranges::max_element(progress, {}, &Progress::busy_s)->busy;
    TimeSpent time;
    const double never_idle = total / busiest.total(), each = static_cast<double>(chunks) / static_cast<double>(timed);
    time.add(busiest, stages_.size() == 1 ? never_idle : std::min(each, never_idle));
    if (stages_.size() > 1) time[Cause::other_stages] = std::max(total - time.total(), 0.0);
    return time;
  }

  // The sequences form a group for each stage. A round is one group's way through all the stages, unless the slowest
  // stage needs longer for all the groups.
  TimeSpent decode() const {
    const size_t groups = std::min(job_.batch, stages_.size());
    const StepShape step = decode_step(job_, groups);
    TimeSpent round, slowest;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const TimeSpent time = stages_[stage].timer.time(stages_[stage].counts, step, groups > 1);
      round.add(time);
      if (time.total() > slowest.total()) slowest = time;
      // The last stage sends its samples back to the first.
      if (stages_.size() > 1) round.add(hand_on(stage, stage + 1 == stages_.size() ? 0 : stream_bytes(step)));
    }
    TimeSpent queue;
    queue.add(slowest, static_cast<double>(groups));
    return queue.total() > round.total() ? queue : round;
  }

  std::vector<RankMemory> memory() const {
    std::vector<Footprint> footprints;
    size_t window = 0;
    for (const Stage& stage : stages_) {
      for (size_t member = 0; member < stage.timer.team().both_ends.size(); ++member) {
        window = std::max(window, footprints.emplace_back(stage.timer.team().footprint(member, stage.counts)).window);
      }
    }
    const StepLimits limits = limits_for_context(job_.needed_context(), placement_.step_tokens, window, job_.batch);
    std::vector<RankMemory> ranks;
    ranks.reserve(footprints.size());
    for (const Footprint& each : footprints) {
      ranks.push_back({each.weights, each.cache_bytes(limits), each.activation_bytes(limits)});
    }
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const MemoryBudget& budget = hardware_.nodes[placement_.nodes[rank]].memory;
      ranks[rank].available = budget.bytes;
      for (size_t other = 0; other < ranks.size(); ++other) {
        if (other == rank || budget.shares_pool_with(hardware_.nodes[placement_.nodes[other]].memory)) {
          ranks[rank].pool_need += ranks[other].total();
        }
      }
    }
    return ranks;
  }

 private:
  struct Stage {
    StageTimer timer;
    std::vector<size_t> counts;
  };

  struct Progress {
    double free_at = 0, link_free_at = 0;  // The stage, and its link to the next.
    TimeSpent busy;

    double busy_s() const { return busy.total(); }
  };

  double stream_bytes(const StepShape& step) const {
    return step.tokens() * static_cast<double>(model_.shape().hidden * sizeof(float));
  }

  // A message from a stage to each rank of the next, or from the last to the first.
  TimeSpent hand_on(size_t stage, double bytes) const {
    const Range senders = placement_.plan.stages[stage].team;
    const Range receivers = placement_.plan.stages[(stage + 1) % stages_.size()].team;
    TimeSpent slowest;
    for (size_t receiver = receivers.begin; receiver < receivers.end; ++receiver) {
      const size_t sender = Share::sender_for(receiver, senders, receivers);
      const LinkModel& link = hardware_.link_between(placement_.nodes[sender], placement_.nodes[receiver]);
      const size_t copies = link.is_switched ? divide_up(receivers.size(), senders.size()) : 1;
      TimeSpent time;
      time[Cause::link_latency] = link.message_s;
      time[Cause::interruptions] = hardware_.nodes[placement_.nodes[receiver]].wake_s;
      time[Cause::link_bandwidth] =
          std::max(static_cast<double>(copies) * bytes - link.burst_bytes, 0.0) / link.bytes_per_s();
      if (time.total() > slowest.total()) slowest = time;
    }
    return slowest;
  }

  // Takes a chunk through the stages, and returns when it leaves the last.
  double pass_chunk(StepShape step, bool is_first, bool is_last, std::vector<Progress>& progress) const {
    const bool is_only = is_first && is_last;
    step.is_overlapped = (job_.overlaps_exchanges && !is_first) || is_halved(step);
    double now = 0;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const bool is_last_stage = stage + 1 == stages_.size();
      const bool works_alone = is_only || (is_first && stage == 0) || (is_last && is_last_stage);
      TimeSpent time = stages_[stage].timer.time(stages_[stage].counts, step, !works_alone);
      if (step.is_overlapped) time = overlapped(time);
      Progress& own = progress[stage];
      own.busy.add(time);
      own.free_at = now = std::max(now, own.free_at) + time.total();
      if (is_last_stage) break;

      const TimeSpent message = hand_on(stage, stream_bytes(step));
      const bool blocks = !job_.overlaps_exchanges && stream_bytes(step) > kBufferedBytes;
      now = std::max({now, own.link_free_at, blocks ? progress[stage + 1].free_at : 0});
      own.link_free_at = now + message[Cause::link_bandwidth];
      now += message.total();
      if (blocks) own.free_at = now, own.busy.add(message), progress[stage + 1].busy.add(message);
    }
    return now;
  }

  bool is_halved(const StepShape& step) const {
    const auto halves_alike = [&](size_t node) {
      const NodeModel &own = hardware_.nodes[node], &first = hardware_.nodes[placement_.nodes[0]];
      return own.halves_steps && own.arithmetic == first.arithmetic;
    };
    return stages_.size() == 1 && std::ranges::all_of(placement_.nodes, halves_alike) &&
           step.tokens() >= static_cast<double>(model_.fewest_tokens_to_halve());
  }

  // The longer of computing and exchanging.
  static TimeSpent overlapped(TimeSpent time) {
    TimeSpent links;
    for (const Cause cause : {Cause::link_latency, Cause::link_bandwidth}) std::swap(links[cause], time[cause]);
    return links.total() > time.total() ? links : time;
  }

  const ModelWork& model_;
  const Hardware& hardware_;
  const Placement& placement_;
  const PlannedJob& job_;
  std::vector<Stage> stages_;
};

}  // namespace

std::string_view name_of(Cause cause) {
  constexpr std::array<std::string_view, kCauses.size()> kNames = {
      "memory bandwidth",         "arithmetic",           "fixed costs", "link latency", "link bandwidth",
      "waiting for other stages", "waking and other work"};
  return kNames[static_cast<size_t>(cause)];
}

void TimeSpent::add(const TimeSpent& other, double times) {
  for (const Cause cause : kCauses) (*this)[cause] += times * other[cause];
}

double TimeSpent::total() const { return std::accumulate(seconds_.begin(), seconds_.end(), 0.0); }

Cause TimeSpent::limit() const { return kCauses[std::ranges::max_element(seconds_) - seconds_.begin()]; }

size_t Estimate::fullest_rank() const {
  return std::ranges::max_element(memory, {}, &RankMemory::fullness) - memory.begin();
}

bool Estimate::fits() const {
  return std::ranges::all_of(memory, [](const RankMemory& rank) { return rank.pool_need <= rank.available; });
}

Estimate estimate(ModelWork& model, const Hardware& hardware, const Placement& placement, const PlannedJob& job) {
  const Pipeline pipeline(model, hardware, placement, job);
  Estimate result{.prefill = pipeline.prefill(), .decode = pipeline.decode(), .memory = pipeline.memory()};
  result.ttft_s = result.prefill.total();
  result.generation_tps = static_cast<double>(job.batch) / result.decode.total();
  result.job_s = result.ttft_s + static_cast<double>(job.decode_steps()) * result.decode.total();
  return result;
}

}  // namespace yoke

#include "plan/timing.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace yoke {
namespace {

// Group sums up to this many bytes in one exchange, and more in a reduce-scatter and an all-gather.
constexpr double kLargestDirectSum = 64 * 1024;
// A sum is copied, rounded, added and widened, which moves about this many times its FP32 bytes.
constexpr double kPassesOfASum = 6;

double real(size_t count) { return static_cast<double>(count); }
double given_or(double rate, double fallback) { return rate > 0 ? rate : fallback; }

struct Kernel {
  double bytes, flops, tokens;
};

// Without a curve, the first token's arithmetic hides behind the reading and that of the others adds to it. So a
// kernel is bound by reading in decode, and nears the full arithmetic rate only as the chunk grows.
TimeSpent kernel_time(Kernel kernel, const NodeSpeed& speed, const RateCurve* curve, double flops_per_s) {
  const double reading = kernel.bytes / speed.read_bytes_per_s, arithmetic = kernel.flops / flops_per_s;
  const double total = curve != nullptr && !curve->points.empty()
                           ? kernel.flops / curve->flops_per_s(kernel.tokens)
                           : arithmetic + std::max(reading - arithmetic / kernel.tokens, 0.0);
  TimeSpent time;
  time[Cause::reading] = std::min(reading, total);
  time[Cause::arithmetic] = total - time[Cause::reading];
  return time;
}

// A curve that was measured with its data in the processor's caches. Reading it from memory partly overlaps the rest.
TimeSpent cached_kernel_time(Kernel kernel, const NodeSpeed& speed, const RateCurve& curve, double flops_per_s) {
  if (curve.points.empty()) return kernel_time(kernel, speed, nullptr, flops_per_s);
  TimeSpent time;
  time[Cause::reading] = kernel.bytes / speed.read_bytes_per_s;
  time[Cause::arithmetic] =
      std::hypot(time[Cause::reading], kernel.flops / curve.flops_per_s(kernel.tokens)) - time[Cause::reading];
  return time;
}

TimeSpent product_time(const ProductWork& product, double tokens, const NodeSpeed& speed, bool is_expert = false) {
  if (tokens == 0) return {};
  const double rows = real(product.count * product.rows);
  return kernel_time(
      {rows * real(product.format.row_bytes(product.columns)), 2 * rows * real(product.columns) * tokens, tokens},
      speed, is_expert && !speed.experts.points.empty() ? &speed.experts : speed.product_curve(product.format),
      speed.matmul_flops_per_s);
}

TimeSpent attention_time(const AttentionWork& attention, const StepShape& step, const NodeSpeed& speed) {
  const double end = step.position + step.new_tokens, window = attention.window == 0 ? end : real(attention.window);
  const auto pairs_before = [&](double tokens) {
    const double growing = std::min(tokens, window);
    return growing * (growing + 1) / 2 + (tokens - growing) * growing;
  };
  const double keys = step.sequences * std::min(end, window + step.new_tokens - 1);
  const double pairs = step.sequences * (pairs_before(end) - pairs_before(step.position));
  return cached_kernel_time(
      {keys * real(attention.bytes_per_key), 4 * pairs * real(attention.query_width), step.new_tokens}, speed,
      speed.attention, given_or(speed.attention_flops_per_s, speed.matmul_flops_per_s));
}

// If each token picks each of the experts with this chance. Only those that are picked are read.
TimeSpent experts_time(const ExpertWork& experts, double chance, double tokens, const NodeSpeed& speed) {
  const double each = tokens_of_a_picked_expert(chance, tokens);
  TimeSpent time;
  for (const ProductWork& product : experts.products) {
    time.add(product_time(product, each, speed, true), chance * tokens / each);
  }
  return time;
}

// A time that varies from Step to Step, with the tokens' choice of experts.
struct Varying {
  double mean = 0, variance = 0;
};

// The mean and variance of the larger of two independent normal variables (C. E. Clark, 1961).
Varying later_of(Varying one, Varying other) {
  const double spread = std::sqrt(one.variance + other.variance), lead = one.mean - other.mean;
  if (spread == 0) return lead >= 0 ? one : other;
  const double wins = std::erfc(-lead / spread / std::numbers::sqrt2) / 2;
  const double close = spread * std::exp(-lead * lead / (2 * spread * spread)) / std::sqrt(2 * std::numbers::pi);
  const double mean = lead * wins + close;  // Above the other's.
  const double square = (lead * lead + one.variance) * wins + other.variance * (1 - wins) + lead * close;
  return {other.mean + mean, std::max(square - mean * mean, 0.0)};
}

struct MemberTime {
  TimeSpent mean;
  double variance = 0;
  double visit_s = 0;  // What one more token at one of its experts adds.
};

// The mean time of the last of `members`, given what it is for normal variables. Counts of visits have a longer tail,
// which the Cornish-Fisher expansion adds as a sixth of a visit for each unit by which the squared score exceeds one.
double with_skew(Varying last, const MemberTime& slowest, size_t members) {
  if (slowest.variance == 0) return last.mean;
  const double lead = last.mean - slowest.mean.total();
  const double squared_score = (last.variance + lead * lead) / slowest.variance;
  return last.mean + slowest.visit_s * std::clamp(squared_score - 1, 0.0, std::log(real(members))) / 6;
}

void add_experts(MemberTime& time, const ExpertWork& experts, double tokens, const NodeSpeed& speed) {
  const double all = real(experts.all), chance = real(experts.chosen) / all;
  const TimeSpent usual = experts_time(experts, chance, tokens, speed);
  time.mean.add(usual);
  if (experts.held == experts.all) return;
  // The ranks' visits have a fixed total. Their differences, which decide who is last, are those of independent counts
  // with this variance, relative to the square of the mean.
  const double variance = (all - real(experts.chosen)) / (all - 1) / (chance * tokens * real(experts.held));
  const double deviation =
      experts_time(experts, chance * (1 + std::sqrt(variance)), tokens, speed).total() - usual.total();
  time.variance += deviation * deviation;
  time.visit_s = deviation * std::sqrt(variance);
}

MemberTime stretch_time(const Stretch& stretch, const StepShape& step, const NodeSpeed& speed) {
  MemberTime time;
  for (const ProductWork& product : stretch.products) {
    time.mean.add(product_time(product, product.input == Rows::tokens ? step.tokens() : step.outputs, speed));
  }
  for (const AttentionWork& attention : stretch.attention) time.mean.add(attention_time(attention, step, speed));
  for (const ExpertWork& experts : stretch.experts) add_experts(time, experts, step.tokens(), speed);
  if (const double values = real(stretch.recurrent_values); values != 0) {
    const Kernel rule{2 * sizeof(float) * values * step.sequences, 6 * values * step.tokens(), step.new_tokens};
    time.mean.add(cached_kernel_time(rule, speed, speed.recurrence, speed.matmul_flops_per_s));
  }
  time.mean[Cause::reading] +=
      real(stretch.row_bytes) * step.tokens() / given_or(speed.row_bytes_per_s, speed.read_bytes_per_s);
  time.mean[Cause::fixed_costs] += real(stretch.operations) * speed.operation_s;
  return time;
}

const ModelWork::Team& team_of(ModelWork& model, const Hardware& hardware, const Placement& placement, Range ranks) {
  const auto arithmetic = [&](size_t rank) { return hardware.nodes[placement.nodes[rank]].arithmetic; };
  bool rounds_alike = true;
  for (size_t rank = ranks.begin; rank < ranks.end; ++rank) rounds_alike &= arithmetic(rank) == arithmetic(ranks.begin);
  return model.team(placement.plan.share_of(ranks.begin).proportions, placement.plan.experts, rounds_alike);
}

// Of `node` while those of `working` work.
const NodeSpeed& speed_among(const Hardware& hardware, size_t node, std::span<const size_t> working) {
  const NodeModel& own = hardware.nodes[node];
  if (!own.crowded_speed || own.bus.empty()) return own.speed;
  const auto shares_bus = [&](size_t other) { return other != node && hardware.nodes[other].bus == own.bus; };
  return std::ranges::any_of(working, shares_bus) ? *own.crowded_speed : own.speed;
}

}  // namespace

double tokens_of_a_picked_expert(double chance, double tokens) {
  return chance * tokens / (1 - std::pow(1 - std::min(chance, 1.0), tokens));
}

StepShape prefill_step(const PlannedJob& job, Range tokens) {
  const size_t prompt = job.prompt_tokens, new_tokens = std::min(tokens.size(), prompt);
  return {.sequences = real(tokens.size()) / real(new_tokens),
          .position = real(std::min(tokens.begin % prompt, prompt - new_tokens)),
          .new_tokens = real(new_tokens),
          .outputs = real(tokens.end / prompt - tokens.begin / prompt)};
}

StepShape decode_step(const PlannedJob& job, size_t groups) {
  const double sequences = real(job.batch) / real(groups);
  return {sequences, real(job.prompt_tokens + job.generated_tokens / 2), 1, sequences};
}

StageTimer::StageTimer(ModelWork& model, const Hardware& hardware, const Placement& placement, size_t stage)
    : team_(team_of(model, hardware, placement, placement.plan.stages[stage].team)) {
  const Range ranks = placement.plan.stages[stage].team;
  const auto nodes = std::span(placement.nodes).subspan(ranks.begin, ranks.size());
  const double peers = real(nodes.size() - 1);
  for (size_t member = 0; member < nodes.size(); ++member) {
    const NodeSpeed& speed = speed_among(hardware, nodes[member], nodes);
    members_.push_back(
        {&speed, &speed_among(hardware, nodes[member], placement.nodes), hardware.nodes[nodes[member]].availability});
    availability_ = std::min(availability_, members_.back().availability);
    seconds_per_summed_byte_ =
        std::max(seconds_per_summed_byte_, 1 / given_or(speed.sum_bytes_per_s, speed.read_bytes_per_s / kPassesOfASum));
    for (const size_t other : nodes.first(member)) {
      const LinkModel& link = hardware.link_between(nodes[member], other);
      collective_s_ = std::max(collective_s_, link.collective_s + (peers - 1) * link.extra_peer_s);
      const double seconds_per_byte = (link.is_switched ? peers : 1) / link.bytes_per_s();
      if (seconds_per_byte <= seconds_per_byte_) continue;
      seconds_per_byte_ = seconds_per_byte;
      burst_s_ = link.burst_bytes / link.bytes_per_s();
    }
  }
}

// Each member sends to all the others at once, so the time is that of the bytes for one peer.
TimeSpent StageTimer::exchange_time(const ExchangeWork& exchange, const StepShape& step) const {
  using Kind = ExchangeWork::Kind;
  if (members_.size() == 1 || exchange.kind == Kind::none) return {};
  if (exchange.kind == Kind::sample && step.outputs == 0) return {};
  const double bytes = real(exchange.width * sizeof(float)) * step.tokens();
  const bool is_sum = exchange.kind == Kind::sum || exchange.kind == Kind::exact_sum;
  const bool by_pieces = is_sum && bytes > kLargestDirectSum;
  const double piece = (exchange.kind == Kind::sum ? bytes / 2 : bytes) / real(members_.size());
  TimeSpent time;
  time[Cause::link_latency] = (by_pieces ? 2 : 1) * collective_s_ / availability_;
  time[Cause::link_bandwidth] = (by_pieces ? 2 * piece : bytes) * seconds_per_byte_;
  if (by_pieces) time[Cause::link_bandwidth] += bytes * seconds_per_summed_byte_;
  return time;
}

TimeSpent StageTimer::part_time(size_t part, const StepShape& step, bool others_work) const {
  const std::vector<Work>& works = team_.parts[part];
  TimeSpent time;
  double in_bursts_s = 0;
  for (size_t index = 0; index < works.front().stretches.size(); ++index) {
    MemberTime slowest;
    Varying last;
    for (size_t member = 0; member < members_.size(); ++member) {
      const NodeSpeed& speed = others_work ? *members_[member].among_stages : *members_[member].in_team;
      MemberTime own = stretch_time(works[member].stretches[index], step, speed);
      own.mean[Cause::interruptions] = own.mean.total() * (members_[member].availability / availability_ - 1);
      const Varying varying{own.mean.total(), own.variance};
      last = member == 0 ? varying : later_of(last, varying);
      if (varying.mean > slowest.mean.total()) slowest = own;
    }
    if (last.mean > 0) time.add(slowest.mean, with_skew(last, slowest, members_.size()) / slowest.mean.total());
    const TimeSpent exchange = exchange_time(works.front().stretches[index].exchange, step);
    time.add(exchange);
    in_bursts_s += std::min(exchange[Cause::link_bandwidth], burst_s_);
  }
  // A link saves up only while it is idle, and one that limits an overlapped Step never is.
  if (step.is_overlapped) return time;
  time[Cause::link_bandwidth] -= std::min(in_bursts_s, time.total() - time[Cause::link_bandwidth]);
  return time;
}

TimeSpent StageTimer::time(const std::vector<size_t>& counts, const StepShape& step, bool others_work) const {
  TimeSpent time;
  for (const Member& member : members_) {
    const NodeSpeed& speed = others_work ? *member.among_stages : *member.in_team;
    time[Cause::fixed_costs] = std::max(time[Cause::fixed_costs], speed.step_s);
  }
  for (size_t part = 0; part < counts.size(); ++part) {
    if (counts[part] != 0) time.add(part_time(part, step, others_work), real(counts[part]));
  }
  return time;
}

}  // namespace yoke

#include "backends/cuda/exchanger.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace yoke::cuda {
namespace {

// The Group gives up first, and the host then releases the kernel. This is for a host that has stopped.
constexpr Seconds kKernelPatience = GroupOptions().deadline + Seconds(30);

std::string_view forced_way() {
  const char* named = std::getenv("YOKE_CUDA_EXCHANGE");
  const std::string_view way = named != nullptr ? named : "";
  if (!way.empty() && way != "flags" && way != "wait" && way != "nccl") {
    fail<UsageError>("YOKE_CUDA_EXCHANGE is '{}'; expected flags, wait or nccl", way);
  }
  return way;
}

size_t widest_exchange(const Program& program) {
  size_t widest = 0;
  for (const Operation& operation : program.operations) {
    const auto widen = [&](Value value) { widest = std::max(widest, program[value].width); };
    if (const auto* sum = std::get_if<op::AllSum>(&operation)) widen(sum->out);
    if (const auto* gather = std::get_if<op::AllGather>(&operation)) widen(gather->out);
    if (const auto* send = std::get_if<op::Send>(&operation)) widen(send->in);
    if (const auto* receive = std::get_if<op::Receive>(&operation)) widen(receive->out);
  }
  return widest;
}

bool has_a_gpu_for_each(std::span<const CudaIdentity> team) {
  return team.size() > 1 && std::ranges::all_of(team, [&](const CudaIdentity& each) {
           return each != CudaIdentity() && std::ranges::count(team, each) == 1;
         });
}

}  // namespace

Exchanger::Exchanger(const Program& program, const BackendOptions& options, Group& group, const Stream& stream,
                     std::span<const CudaIdentity> identities)
    : stream_(stream),
      precise_(options.precise),
      is_one_stage_(program.share.is_first_stage() && program.share.is_last_stage()),
      widest_(widest_exchange(program)),
      most_rows_(options.limits.tokens) {
  if (widest_ == 0) return;
  values_ = Memory::pinned(most_rows_ * widest_ * sizeof(float), "exchanges");
  flags_ = Memory::pinned(sizeof(HandOffFlags), "exchanges");
  *flags_.data<HandOffFlags>() = {};

  // A kernel that waits would keep a shared GPU from the rank that it waits for.
  const std::string_view way = forced_way();
  const bool shares_gpu = std::ranges::count(identities, identities[group.rank()].gpu, &CudaIdentity::gpu) > 1;
  uses_flags_ = way.empty() ? !shares_gpu && !stream.has_watchdog() : way != "wait";

  const Range team = program.share.team;
  if (!has_a_gpu_for_each(identities.subspan(team.begin, team.size()))) {
    if (way == "nccl" && team.size() > 1) fail("YOKE_CUDA_EXCHANGE=nccl needs a GPU for each rank of a stage");
    return;
  }
  std::array<float, 2> votes{way == "nccl" ? 1.0F : 0.0F, way == "flags" || way == "wait" ? 1.0F : 0.0F};
  group.all_sum(team, votes, SumPrecision::exact);
  if (votes[1] == 0) nccl_ = Nccl::join(group, team, stream);
  if (way == "nccl" && nccl_ == nullptr)
    fail("YOKE_CUDA_EXCHANGE=nccl needs a working NCCL on every node, and none against it");
  nccl_for_small_ = nccl_for_large_ = nccl_ != nullptr;
  if (nccl_ != nullptr && votes[0] == 0) choose_where_nccl_is_faster(program, group);
}

// The members add up their timings, so that they all choose alike.
void Exchanger::choose_where_nccl_is_faster(const Program& program, Group& group) {
  const Range team = program.share.team;
  const size_t large = std::min<size_t>(most_rows_ * widest_, 1 << 20);
  const Memory buffer = Memory::on_device(large * sizeof(float), "timing NCCL");
  check(cudaMemsetAsync(buffer.data(), 0, large * sizeof(float), stream_.get()), "clearing memory");
  const auto is_faster = [&](size_t count, int rounds) {
    const View view{buffer.data(), static_cast<int>(count)};
    const HostWork sum{view.pitch, view.pitch, [&](int, float* values) {
                         group.all_sum(team, {values, count},
                                       precise_ ? SumPrecision::exact : SumPrecision::bf16_when_large);
                       }};
    const auto time = [&](const auto& once) {
      once(), wait();
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < rounds; ++i) once();
      wait();
      return static_cast<float>(seconds_since(start));
    };
    const View for_nccl{view.data, view.pitch, !precise_ && count > kMostSmallValues};
    std::array seconds{time([&] { nccl_->all_sum(for_nccl, count); }), time([&] { through_host(sum, view, view, 1); })};
    group.all_sum(team, seconds, SumPrecision::exact);
    return seconds[0] < seconds[1];
  };
  nccl_for_small_ = is_faster(std::min(widest_, kMostSmallValues), 50);
  nccl_for_large_ = is_faster(large, 3);
  if (!nccl_for_small_ && !nccl_for_large_) nccl_.reset();
}

bool Exchanger::allows_graph(int tokens) const {
  constexpr size_t kMostHandedValues = 1 << 18;  // Copy engines move more than this faster than a kernel does.
  const bool needs_no_host = widest_ == 0 || (is_one_stage_ && nccl_for_small_ && nccl_for_large_);
  return needs_no_host || (uses_flags_ && tokens * widest_ <= kMostHandedValues);
}

Nccl* Exchanger::nccl_for(size_t values) const {
  return (values <= kMostSmallValues ? nccl_for_small_ : nccl_for_large_) ? nccl_.get() : nullptr;
}

void Exchanger::through_host(const HostWork& work, View in, View out, int rows) {
  auto* values = values_.data<float>();
  if (recording_ != nullptr) {
    const HandOff settings{in,
                           out,
                           work.in_width,
                           work.out_width,
                           rows,
                           values,
                           flags_.data<HandOffFlags>(),
                           static_cast<uint32_t>(recording_->size() + 1),
                           static_cast<uint64_t>(kKernelPatience.count() * 1e9)};
    hand_off(stream_.queue(), settings);
    recording_->push_back({&work, rows, hand_off_blocks(settings)});
    return;
  }
  const size_t in_bytes = work.in_width * sizeof(float), out_bytes = work.out_width * sizeof(float);
  stream_.copy_rows(values, in_bytes, in.data, in.pitch * sizeof(float), in_bytes, rows);
  wait();
  work.run(rows, values);
  stream_.copy_rows(out.data, out.pitch * sizeof(float), values, out_bytes, out_bytes, rows);
}

void Exchanger::keep(std::span<const Appointment> appointments) {
  if (appointments.empty()) return;
  HandOffFlags& flags = *flags_.data<HandOffFlags>();
  uint32_t number = 0;
  for (const Appointment& appointment : appointments) {
    ++number;
    const Clock::time_point start = Clock::now();
    const std::span blocks(flags.blocks, appointment.blocks);
    for (HandOffFlags::Block& block : blocks) {
      const auto has_come = [&] { return std::atomic_ref(block.arrived).load(std::memory_order_acquire) >= number; };
      for (size_t spins = 1; !has_come(); ++spins) {
        if (spins % (1 << 20) != 0) continue;
        require_nccl_peers(start);
        if (stream_.is_idle() && !has_come()) fail("the GPU ended a Step without one of its hand-offs");
        std::this_thread::yield();
      }
    }
    appointment.work->run(appointment.rows, values_.data<float>());
    for (HandOffFlags::Block& block : blocks) std::atomic_ref(block.answered).store(number, std::memory_order_release);
  }
  wait();
  if (std::ranges::any_of(flags.blocks, &HandOffFlags::Block::timed_out))
    fail("the GPU gave up waiting for this process after {:.0f} s", kKernelPatience.count());
  flags = {};
}

void Exchanger::require_nccl_peers(Clock::time_point waiting_since) const {
  if (nccl_ == nullptr) return;
  nccl_->require_peers();
  const Seconds deadline = GroupOptions().deadline;
  if (Clock::now() - waiting_since > deadline)
    fail<PeerError>("a peer did not answer NCCL for {:.0f} s", deadline.count());
}

void Exchanger::wait() {
  if (nccl_ == nullptr) return stream_.wait();
  for (const Clock::time_point start = Clock::now(); !stream_.is_idle(); std::this_thread::yield())
    require_nccl_peers(start);
}

void Exchanger::release_kernels() {
  if (widest_ == 0) return;
  for (HandOffFlags::Block& block : flags_.data<HandOffFlags>()->blocks)
    std::atomic_ref(block.answered).store(UINT32_MAX);
}

}  // namespace yoke::cuda

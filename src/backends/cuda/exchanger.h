#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/kernels/hand_off.h"
#include "backends/cuda/nccl.h"

namespace yoke::cuda {

// Carries a rank's activations to its peers: through the host and the Group or, for sums, through NCCL.
//
// Outside a graph, the host waits for the stream. Inside one, a kernel raises a flag in pinned memory and waits for the
// answer, while the host goes through the graph's list of hand-offs.
class Exchanger {
 public:
  // The host's part of an exchange, on dense FP32 rows. Its results replace its inputs.
  struct HostWork {
    int in_width, out_width;
    std::function<void(int rows, float* values)> run;
  };
  struct Appointment {
    const HostWork* work;
    int rows, blocks;
  };

  // Every member of the team makes its own at the same time.
  Exchanger(const Program& program, const BackendOptions& options, Group& group, const Stream& stream,
            std::span<const CudaIdentity> identities);

  // Whether a graph can hold a Step of so many tokens.
  bool allows_graph(int tokens) const;
  // Null if a sum of so many values is faster through the host.
  Nccl* nccl_for(size_t values) const;
  bool has_nccl() const { return nccl_ != nullptr; }

  void through_host(const HostWork& work, View in, View out, int rows);
  // While this is set, through_host() launches a hand-off and notes it there.
  void record_into(std::vector<Appointment>* appointments) { recording_ = appointments; }
  // After the graph's launch.
  void keep(std::span<const Appointment> appointments);
  // For the stream, but not for ever if a peer is lost.
  void wait();
  // After a failure, these let every kernel that waits for a peer go on: ours, and NCCL's.
  void release_kernels();
  void leave_nccl() { nccl_.reset(); }

 private:
  void require_nccl_peers(Clock::time_point waiting_since) const;
  void choose_where_nccl_is_faster(const Program& program, Group& group);

  const Stream& stream_;
  bool precise_, is_one_stage_, uses_flags_ = true;
  size_t widest_ = 0, most_rows_;
  Memory values_, flags_;  // Pinned.
  std::vector<Appointment>* recording_ = nullptr;
  std::unique_ptr<Nccl> nccl_;
  bool nccl_for_small_ = false, nccl_for_large_ = false;
};

// Past this many values, a sum travels in BF16 unless it must be exact.
inline constexpr size_t kMostSmallValues = 16384;

}  // namespace yoke::cuda

#pragma once

#include <memory>

#include "backends/cuda/runtime.h"
#include "comm/group.h"

namespace yoke::cuda {

// Sums over a team of GPUs, on a stream.
class Nccl {
 public:
  // Every member of the team calls it. They all get nothing if any lacks the library, or cannot connect in time.
  static std::unique_ptr<Nccl> join(Group& group, Range team, const Stream& stream);
  // Also ends any of its kernels that still wait for a peer.
  virtual ~Nccl() = default;

  // Of the first `count` elements, in place.
  virtual void all_sum(View values, size_t count) = 0;
  // Throws PeerError once a peer is lost.
  virtual void require_peers() = 0;
};

}  // namespace yoke::cuda

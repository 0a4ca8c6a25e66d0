#include "backends/cuda/nccl.h"

#include <array>
#include <vector>

#include "backends/cuda/shared_library.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace yoke::cuda {
namespace {

bool is_true_everywhere(Group& group, Range team, bool own) {
  std::array<float, 1> objections{own ? 0.0F : 1.0F};
  group.all_sum(team, objections, SumPrecision::exact);
  return objections[0] == 0;
}

#ifdef NCCL_MAJOR

struct Functions {
  SharedLibrary library{"libnccl.so.2"};
  decltype(ncclGetUniqueId)* make_id = YOKE_FIND(ncclGetUniqueId);
  decltype(ncclCommInitRank)* join = YOKE_FIND(ncclCommInitRank);
  decltype(ncclCommAbort)* abort = YOKE_FIND(ncclCommAbort);
  decltype(ncclCommGetAsyncError)* fault = YOKE_FIND(ncclCommGetAsyncError);
  decltype(ncclAllReduce)* all_reduce = YOKE_FIND(ncclAllReduce);
  decltype(ncclGetErrorString)* describe = YOKE_FIND(ncclGetErrorString);
};

class Communicator final : public Nccl {
 public:
  Communicator(const Functions& functions, Group& group, Range team, const Stream& stream)
      : functions_(functions), stream_(stream.get()) {
    ncclUniqueId id{};
    if (group.rank() == team.begin) require(functions_.make_id(&id));
    std::vector<size_t> offsets(team.size() + 1, sizeof id);
    offsets[0] = 0;
    group.all_gather(team, std::as_writable_bytes(std::span(&id, 1)), offsets);
    require(functions_.join(&communicator_, static_cast<int>(team.size()), id,
                            static_cast<int>(group.rank() - team.begin)));
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override { functions_.abort(communicator_); }

  void all_sum(View values, size_t count) override {
    require(functions_.all_reduce(values.data, values.data, count, values.narrow ? ncclBfloat16 : ncclFloat32, ncclSum,
                                  communicator_, stream_));
  }

  void require_peers() override {
    ncclResult_t fault = ncclSuccess;
    require(functions_.fault(communicator_, &fault));
    require(fault);
  }

 private:
  void require(ncclResult_t status) const {
    if (status == ncclSuccess) return;
    fail<PeerError>("NCCL failed: {}; YOKE_CUDA_EXCHANGE=flags does without it", functions_.describe(status));
  }

  Functions functions_;
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
};

#endif

}  // namespace

std::unique_ptr<Nccl> Nccl::join(Group& group, Range team, [[maybe_unused]] const Stream& stream) {
#ifdef NCCL_MAJOR
  const Functions functions;
  if (is_true_everywhere(group, team, functions.library.is_whole())) {
    return std::make_unique<Communicator>(functions, group, team, stream);
  }
#else
  is_true_everywhere(group, team, false);
#endif
  return nullptr;
}

}  // namespace yoke::cuda

#include "backends/cuda/nccl.h"

#include <array>
#include <future>
#include <thread>
#include <vector>

#include "backends/cuda/shared_library.h"
#include "base/log.h"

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

struct NcclFunctions {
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
  Communicator(const NcclFunctions& functions, ncclUniqueId id, Range team, size_t rank, cudaStream_t stream)
      : functions_(functions), stream_(stream) {
    require(functions_.join(&communicator_, static_cast<int>(team.size()), id, static_cast<int>(rank - team.begin)));
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override { functions_.abort(communicator_); }

  void all_sum(View values, size_t count) override {
    require(functions_.all_reduce(values.data, values.data, count, values.narrow ? ncclBfloat16 : ncclFloat32, ncclSum,
                                  communicator_, stream_));
  }

  // NCCL connects at the first sum, so only that shows whether it works. It runs on a stream of its own.
  void try_sum(const Stream& stream, View scratch, Clock::time_point deadline) {
    require(functions_.all_reduce(scratch.data, scratch.data, 1, ncclFloat32, ncclSum, communicator_, stream.get()));
    for (; !stream.is_idle(); std::this_thread::yield()) {
      require_peers();
      if (Clock::now() > deadline) fail("its first sum did not end");
    }
  }

  void require_peers() override {
    ncclResult_t fault = ncclSuccess;
    require(functions_.fault(communicator_, &fault));
    require(fault);
  }

 private:
  void require(ncclResult_t status) const {
    if (status == ncclSuccess) return;
    fail<PeerError>("NCCL failed: {}", functions_.describe(status));
  }

  NcclFunctions functions_;
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
};

// NCCL picks its own interfaces, and may try an unreachable one for minutes. Such an attempt is left to end by itself.
std::unique_ptr<Nccl> connect_in_time(const NcclFunctions& functions, ncclUniqueId id, Range team, size_t rank,
                                      const Stream& stream) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(30);
  std::packaged_task<std::unique_ptr<Nccl>()> attempt([=, gpu = stream.gpu(), used_stream = stream.get()] {
    const Stream own_stream(gpu);
    const Memory scratch = Memory::on_device(sizeof(float), "trying NCCL");
    auto communicator = std::make_unique<Communicator>(functions, id, team, rank, used_stream);
    communicator->try_sum(own_stream, {scratch.data()}, deadline);
    return communicator;
  });
  std::future<std::unique_ptr<Nccl>> outcome = attempt.get_future();
  std::thread(std::move(attempt)).detach();
  try {
    if (outcome.wait_until(deadline) == std::future_status::ready) return outcome.get();
    log("rank {}: NCCL did not connect within 30 s", rank);
  } catch (const Error& error) {
    log("rank {}: {}", rank, error.what());
  }
  return nullptr;
}

#endif

}  // namespace

std::unique_ptr<Nccl> Nccl::join(Group& group, Range team, [[maybe_unused]] const Stream& stream) {
#ifdef NCCL_MAJOR
  const NcclFunctions functions;
  ncclUniqueId id{};
  const bool is_able =
      functions.library.is_whole() && (group.rank() != team.begin || functions.make_id(&id) == ncclSuccess);
  if (!is_true_everywhere(group, team, is_able)) return nullptr;
  std::vector<size_t> offsets(team.size() + 1, sizeof id);
  offsets[0] = 0;
  group.all_gather(team, std::as_writable_bytes(std::span(&id, 1)), offsets);
  std::unique_ptr<Nccl> joined = connect_in_time(functions, id, team, group.rank(), stream);
  if (is_true_everywhere(group, team, joined != nullptr)) return joined;
#else
  is_true_everywhere(group, team, false);
#endif
  return nullptr;
}

}  // namespace yoke::cuda

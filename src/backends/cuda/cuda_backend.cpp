#include "backends/cuda/cuda_backend.h"

#include <algorithm>

#include "backends/cuda/compilation.h"

namespace yoke {
namespace cuda {

Compilation::Compilation(Program compiled, const WeightSource& source, BackendOptions backend_options, Group& own_group,
                         int gpu, std::span<const CudaIdentity> identities)
    : program(std::move(compiled)),
      options(std::move(backend_options)),
      group(own_group),
      stream(gpu),
      weights(program, source, stream),
      cache(options.limits, group.rank(), stream),
      batch(options.limits, stream),
      values(program, options.limits, options.precise, schedule),
      fuser(program, values, schedule, batch, cache, queue),
      exchanger(program, options, group, stream, identities) {}

Buffer* Compilation::operand(Value value, bool narrow) {
  if (!narrow) return home(value);
  fuser.copy_narrow(value);
  return values[value].narrow;
}

void Compilation::add(Rows rows, const std::vector<Buffer*>& buffers, Schedule::Task task) {
  fuser.flush();
  schedule.add(rows, buffers, std::move(task));
}

namespace {

// The launches of every Step of one shape.
class Graph {
 public:
  explicit Graph(Compilation& c) {
    check(cudaStreamBeginCapture(c.stream.get(), cudaStreamCaptureModeRelaxed), "recording a graph");
    c.exchanger.record_into(&appointments_);
    cudaGraph_t recorded = nullptr;
    const auto stop_recording = [&] {
      c.exchanger.record_into(nullptr);
      return cudaStreamEndCapture(c.stream.get(), &recorded);
    };
    try {
      c.schedule.run(c.batch);
    } catch (...) {
      stop_recording();
      throw;
    }
    check(stop_recording(), "recording a graph");
    cudaGraphExec_t graph = nullptr;
    const cudaError_t status = cudaGraphInstantiate(&graph, recorded);
    cudaGraphDestroy(recorded);
    check(status, "preparing a graph");
    graph_.reset(graph);
  }

  Clock::time_point last_run() const { return last_run_; }

  void run(Compilation& c) {
    last_run_ = Clock::now();
    check(cudaGraphLaunch(graph_.get(), c.stream.get()), "launching a graph");
    c.exchanger.keep(appointments_);
  }

 private:
  std::unique_ptr<CUgraphExec_st, cudaError_t (*)(cudaGraphExec_t)> graph_{nullptr, cudaGraphExecDestroy};
  std::vector<Exchanger::Appointment> appointments_;
  Clock::time_point last_run_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Program& program, const WeightSource& weights, const BackendOptions& options, Group& group, int gpu,
              std::span<const CudaIdentity> identities)
      : c_(program, weights, options, group, gpu, identities) {
    for (const ProgramPart part : kBothParts) compile_part(part);
    c_.cache.allocate();
    c_.schedule.allocate();  // Last, since the plan has not counted it.
    c_.weights.load(weights);
  }

  std::string description() const override {
    std::string text = describe_gpu(c_.stream.gpu());
    if (c_.exchanger.has_nccl()) text.insert(text.size() - 1, ", NCCL");
    return text;
  }

  uint64_t expert_bytes_sent() const override { return c_.expert_bytes_sent; }

  void run(const Step& step, StepResult& result) override {
    result.clear();
    check(cudaSetDevice(c_.stream.gpu()), "opening the GPU");
    std::ranges::copy(step.rows, c_.imported_rows.memory.data<float>());
    c_.keeper.keep(step.kept_guesses);
    c_.cache.obey(step, result);
    c_.batch.begin(step);
    try {
      launch();
      c_.exchanger.wait();
    } catch (...) {
      c_.exchanger.release_kernels();
      graphs_.clear();  // NCCL cannot end while a graph refers to it.
      c_.exchanger.leave_nccl();
      throw;
    }
    if (c_.exported_rows.contains(step.part)) {
      const auto& [memory, width, kind] = c_.exported_rows.at(step.part);
      result.rows.assign(memory.data<float>(), memory.data<float>() + c_.batch.count(kind) * width);
    }
    if (c_.samplers.contains(step.part)) c_.samplers.at(step.part).finish(step, result);
  }

 private:
  void compile_part(ProgramPart part) {
    c_.part = part, c_.turns.clear(), c_.routes = {};
    for (const Operation& operation : c_.program.operations_of(part)) {
      std::visit(
          [this](const auto& each) {
            if constexpr (requires { each.out; }) {
              if (c_.done_early.contains(each.out)) return;
            }
            compile(c_, each);
          },
          operation);
    }
    c_.fuser.flush();
    c_.schedule.end_part(part);
  }

  // Decoding and checking guesses repeat a few shapes, which repays recording them. The odd end of a prompt does not.
  void launch() {
    constexpr int kMostGraphTokens = 256, kMostSequenceTokens = kMostGuesses + 2;
    constexpr size_t kMostGraphs = 128;
    const Batch::Shape& shape = c_.batch.shape();
    if (shape.tokens == 0) return;
    if (shape.tokens > kMostGraphTokens || c_.batch.sequences().most_tokens > kMostSequenceTokens ||
        !c_.exchanger.allows_graph(shape.tokens)) {
      return c_.schedule.run(c_.batch);
    }
    if (graphs_.size() == kMostGraphs && !graphs_.contains(shape)) {
      graphs_.erase(std::ranges::min_element(graphs_, {}, [](const auto& entry) { return entry.second.last_run(); }));
    }
    graphs_.try_emplace(shape, c_).first->second.run(c_);
  }

  Compilation c_;
  std::map<Batch::Shape, Graph> graphs_;
};

}  // namespace
}  // namespace cuda

std::string describe_cuda_libraries() {
  return cuda::Blas::is_available() ? fmt::format("cuBLASLt {}", cuda::Blas::version()) : "no cuBLASLt";
}

std::unique_ptr<Backend> make_cuda_backend(const Program& program, const WeightSource& weights,
                                           const BackendOptions& options, Group& group, int gpu,
                                           std::span<const CudaIdentity> identities) {
  return std::make_unique<cuda::CudaBackend>(program, weights, options, group, gpu, identities);
}

}  // namespace yoke

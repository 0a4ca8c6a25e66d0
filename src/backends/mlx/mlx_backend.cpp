#include "backends/mlx/mlx_backend.h"

#include <mlx/memory.h>
#include <mlx/version.h>

#include <algorithm>
#include <cstdlib>

#include "backends/mlx/graph.h"
#include "backends/mlx/link_setup.h"
#include "backends/mlx/metal_gpu.h"

namespace yoke {
namespace mlx {
namespace {

std::string describe(std::string_view more) {
  const bool is_gpu = mx::default_device().type == mx::Device::gpu;
  return fmt::format("mlx ({}, {}{})", mx::version(), is_gpu ? "GPU" : "CPU", more);
}

void prepare_device(bool precise) {
  // Recent GPUs round the inputs of FP32 products unless told not to. MLX reads this at the first such product.
  if (precise) setenv("MLX_ENABLE_TF32", "0", 1);
  const std::optional<MetalGpu> gpu = find_metal_gpu();
  if (!gpu) return;
  // Memory that is not wired is paged out of the GPU's reach between Steps, which makes large models many times slower.
  mx::set_wired_limit(gpu->working_set_bytes);
  // MLX keeps freed buffers for arrays of the same size, which those that grow with the context never are again.
  mx::set_cache_limit(gpu->working_set_bytes / 16);
}

// The Step that follows if every sequence of this one goes on decoding, but for its tokens.
Step successor_of(const Step& step) {
  Step next;
  for (const SequenceStep& each : step.sequences) {
    const auto position = static_cast<uint32_t>(each.position + each.tokens.size());
    // The sampling only decides whether the device looks for the best token.
    next.sequences.push_back({each.sequence, position, {0}, Output::sample, each.sampling});
  }
  return next;
}

bool has_same_rows(const SequenceStep& a, const SequenceStep& b) {
  return a.sequence == b.sequence && a.position == b.position && a.tokens.size() == b.tokens.size() &&
         a.output == b.output;
}

// The sequence whose past a command replaces, if any.
std::optional<SequenceId> sequence_changed_by(const CacheCommand& command) {
  if (const auto* freed = std::get_if<FreeSequence>(&command)) return freed->sequence;
  if (const auto* assign = std::get_if<AssignPages>(&command); assign && assign->filled) return assign->sequence;
  if (const auto* copy = std::get_if<CopyBlock>(&command); copy && copy->store == Store::states) return copy->to;
  if (const auto* read = std::get_if<ImportBlock>(&command); read && read->store == Store::states) return read->index;
  return std::nullopt;
}

// The device does not wait for graphs to be built. A Step without outputs returns once it has started. And while the
// same sequences keep decoding, the graph of the next Step is built as this one runs, and started as soon as the
// samples are known, before that Step arrives. If another comes instead, the work is dropped. Every rank of a team sees
// the same Steps and samples, so all do alike.
class MlxBackend final : public Backend {
 public:
  MlxBackend(const Program& program, const WeightSource& weights, const BackendOptions& options, Group& group,
             std::unique_ptr<Link> link)
      : resident_(program, weights, options, group, std::move(link)),
        context_(options.limits.context),
        builds_lazily_(group.size() == 1 || resident_.link->is_lazy()) {
    for (const ProgramPart part : kBothParts) {
      for (const Operation& operation : program.operations_of(part)) {
        const auto* sample = std::get_if<op::Sample>(&operation);
        if (sample != nullptr) readers_.try_emplace(part, group, program.share, *sample, options.limits);
      }
    }
  }

  std::string description() const override {
    return describe(resident_.link->is_lazy() ? fmt::format(", {}", name_of(mlx_transport_in_use())) : "");
  }

  uint64_t expert_bytes_sent() const override { return resident_.expert_bytes_sent; }

  void run(const Step& step, StepResult& result) override {
    result.clear();
    if (ahead_ && !suits_expectation(step)) ahead_.reset();
    for (const KeptGuesses kept : step.kept_guesses) resident_.cache.keep(kept);
    for (const CacheCommand& command : step.cache_commands) resident_.cache.carry_out(command, result);
    if (step.sequences.empty()) {
      if (!ahead_) start({});
      return;
    }

    StepArrays arrays = ahead_ ? *std::exchange(ahead_, std::nullopt) : build_and_start(step);
    resident_.cache.commit(step, std::move(arrays.states), std::move(arrays.replays));
    const bool was_expected = std::ranges::equal(step.sequences, expected_.sequences, has_same_rows);
    expected_ = successor_of(step);
    if (arrays.exported) {
      resident_.evaluator.finish();
      const float* values = arrays.exported->data<float>();
      result.rows.assign(values, values + arrays.exported->size());
    }
    if (!arrays.logits) return;

    std::optional<StepArrays> next;
    if (was_expected && can_run_ahead()) next = build_graph(resident_, expected_);
    resident_.evaluator.finish();
    readers_.at(step.part).run(step, *arrays.logits, result);
    if (next) run_ahead(*std::move(next), result.samples);
  }

 private:
  // Whether the Step is the expected one, or leaves room for that to follow.
  bool suits_expectation(const Step& step) const {
    for (const CacheCommand& command : step.cache_commands) {
      const std::optional<SequenceId> changed = sequence_changed_by(command);
      if (changed && std::ranges::count(expected_.sequences, *changed, &SequenceStep::sequence) != 0) return false;
    }
    const auto is_same = [](const SequenceStep& a, const SequenceStep& b) {
      return has_same_rows(a, b) && a.tokens == b.tokens;
    };
    return step.sequences.empty() || std::ranges::equal(step.sequences, expected_.sequences, is_same);
  }

  // Only the last stage knows the samples, and only the first can use them. A drafter's Steps would come between.
  bool can_run_ahead() const {
    const auto has_room = [&](const SequenceStep& sequence) { return sequence.position < context_; };
    return builds_lazily_ && resident_.program.share.is_first_stage() && resident_.program.drafter_operations == 0 &&
           std::ranges::all_of(expected_.sequences, has_room);
  }

  StepArrays build_and_start(const Step& step) {
    if (!builds_lazily_) resident_.evaluator.finish();
    StepArrays arrays = build_graph(resident_, step);
    start(std::exchange(arrays.outputs, {}));
    return arrays;
  }

  void run_ahead(StepArrays arrays, const std::vector<TokenId>& samples) {
    for (size_t i = 0; i < samples.size(); ++i) expected_.sequences[i].tokens[0] = samples[i];
    for (TokenInput& input : arrays.inputs) input.fill(samples);
    start(std::exchange(arrays.outputs, {}));
    ahead_ = std::move(arrays);
  }

  void start(Arrays outputs) {
    resident_.cache.tidy(outputs);
    resident_.evaluator.start(std::move(outputs));
  }

  Resident resident_;
  size_t context_;
  bool builds_lazily_;
  std::map<ProgramPart, LogitReader> readers_;
  Step expected_;
  std::optional<StepArrays> ahead_;  // Of the expected Step, which has been started.
};

}  // namespace
}  // namespace mlx

std::string describe_mlx() { return mlx::describe(""); }

std::unique_ptr<Backend> make_mlx_backend(const Program& program, const WeightSource& weights,
                                          const BackendOptions& options, Group& group, MlxLink link) {
  mlx::prepare_device(options.precise);
  const SumPrecision precision = options.precise ? SumPrecision::exact : SumPrecision::bf16_when_large;
  return std::make_unique<mlx::MlxBackend>(
      program, weights, options, group,
      link == MlxLink::ring ? mlx::make_ring_link() : mlx::make_group_link(group, program.share.team, precision));
}

}  // namespace yoke

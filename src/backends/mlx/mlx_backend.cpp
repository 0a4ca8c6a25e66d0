#include "backends/mlx/mlx_backend.h"

#include <cxxabi.h>
#include <mlx/version.h>

#include <cstdlib>
#include <typeinfo>

#include "backends/mlx/graph.h"
#include "program/sampler.h"

namespace yoke {
namespace mlx {
namespace {

[[noreturn]] void refuse(std::string_view kind, const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                         std::free);
  const std::string_view name = demangled ? demangled.get() : type.name();
  fail("the mlx device does not implement the {} {}; use --device cpu", kind, name.substr(name.rfind(':') + 1));
}

template <class Op>
concept Implemented = requires(Graph& g, const Op& operation) { add(g, operation); };

void require_implemented(const Operation& operation) {
  std::visit(
      []<class Op>(const Op& /*each*/) {
        if constexpr (!Implemented<Op>) refuse("operation", typeid(Op));
      },
      operation);
}

std::string describe(std::string_view more) {
  const bool is_gpu = mx::default_device().type == mx::Device::gpu;
  return fmt::format("mlx ({}, {}{})", mx::version(), is_gpu ? "GPU" : "CPU", more);
}

class MlxBackend final : public Backend {
 public:
  MlxBackend(const Program& program, const WeightSource& weights, const BackendOptions& options, Group& group,
             bool on_ring)
      : on_ring_(on_ring),
        resident_(program, weights, options,
                  on_ring ? join_ring(group)
                          : make_group_link(group, program.share.team,
                                            options.precise ? SumPrecision::exact : SumPrecision::bf16_when_large)) {
    for (const Operation& operation : program.operations) {
      if (const auto* sample = std::get_if<op::Sample>(&operation)) {
        sampler_.emplace(group, program.share, sample->offsets, options.limits);
      }
    }
  }

  std::string description() const override { return describe(on_ring_ ? ", ring" : ""); }

  void run(const Step& step, StepResult& result) override {
    result.clear();
    for (const CacheCommand& command : step.cache_commands) {
      std::visit([this](const auto& each) { this->carry_out(each); }, command);
    }
    if (step.sequences.empty()) return;
    auto [outputs, logits] = build_graph(step);
    std::vector<mx::array> started = resident_.link->start(outputs);
    started.insert(started.end(), outputs.begin(), outputs.end());
    resident_.link->wait(std::move(started));
    if (logits) sampler_->run(step, {logits->data<float>(), logits->size()}, result);
  }

 private:
  void carry_out(const AssignPages& /*assign*/) {}  // Each sequence has arrays of its own.
  void carry_out(const FreeSequence& free) { resident_.caches.erase(free.sequence); }
  // The copy shares the arrays until either slot changes them.
  void carry_out(const CopyBlock& copy) {
    if (copy.store == Store::states) resident_.caches[copy.to] = resident_.caches[copy.from];
  }
  void carry_out(const auto& command) { refuse("cache command", typeid(command)); }

  // Gives all that must be evaluated, and the logits among it.
  std::pair<std::vector<mx::array>, std::optional<mx::array>> build_graph(const Step& step) {
    Graph graph(resident_, step);
    for (const Operation& operation : resident_.program.operations) {
      std::visit(
          [&]<class Op>(const Op& each) {
            if constexpr (Implemented<Op>) add(graph, each);
          },
          operation);
    }
    if (graph.logits) graph.effects.push_back(*graph.logits);
    return {std::move(graph.effects), std::move(graph.logits)};
  }

  bool on_ring_;
  Resident resident_;
  std::optional<Sampler> sampler_;
};

}  // namespace
}  // namespace mlx

std::string describe_mlx() { return mlx::describe(""); }

std::unique_ptr<Backend> make_mlx_backend(const Program& program, const WeightSource& weights,
                                          const BackendOptions& options, Group& group, MlxLink link) {
  for (const Operation& operation : program.operations) mlx::require_implemented(operation);
  return std::make_unique<mlx::MlxBackend>(program, weights, options, group, link == MlxLink::ring);
}

}  // namespace yoke

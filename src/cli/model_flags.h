#pragma once

#include <memory>
#include <string>

#include "cli/flags.h"
#include "cli/node_flags.h"
#include "engine/engine.h"

namespace yoke::cli {

inline constexpr const char* kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

// The value of --layers.
Range parse_layers(const std::string& text);

// The flags that say which model.
class ModelFlags {
 public:
  explicit ModelFlags(Flags& flags);

  ModelSource locate(ModelFiles files = ModelFiles::everything) const;

 private:
  std::string model_ = kDefaultModel;
  bool random_weights_ = false, trust_remote_code_ = false;
};

// The flags of every command that runs a model.
class ClusterFlags {
 public:
  explicit ClusterFlags(Flags& flags, Speculation::Mode usual_speculation = Speculation::Mode::automatic);

  // The lengths of the prompt and of the reply to plan for. With 0, typical ones.
  struct Lengths {
    size_t prompt, generated;
  };

  // Logs the planner's choice.
  Deployment plan(ModelSource source, Workload workload = {}, LoneShare lone_share = {}, Lengths lengths = {}) const;

  // Adds what the flags say of the weights: their quantisation, and a draft model.
  ModelSource complete(ModelSource source) const;

  // For a command that only plans. The first has no nodes, and the second finds or starts them.
  ClusterOptions options() const;
  ClusterOptions options_with_nodes() const;
  const NodeFlags& nodes() const { return nodes_; }
  bool wants_a_stage_for_each_node() const { return pipeline_; }
  const std::string& quantization() const { return quantization_; }
  bool has_draft_model() const { return !draft_model_.empty(); }
  size_t step_tokens() const { return step_tokens_; }

 private:
  void add_speculation_flags(Flags& flags);
  Speculation speculation() const;

  ClusterOptions options_;
  NodeFlags nodes_;
  std::string quantization_, draft_model_;
  std::optional<Speculation::Mode> speculation_;
  bool tensor_ = false, pipeline_ = false;
  size_t stages_ = 0, step_tokens_ = 0;
};

// Loads the model, and logs who holds what.
std::unique_ptr<Engine> start_engine(Deployment deployment);

}  // namespace yoke::cli

#pragma once

#include <memory>
#include <string>

#include "cli/flags.h"
#include "cli/node_flags.h"
#include "engine/engine.h"

namespace yoke::cli {

inline constexpr const char* kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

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
  explicit ClusterFlags(Flags& flags);

  Deployment plan(ModelSource source, Workload workload = {}, LoneShare lone_share = {}) const;

 private:
  ClusterOptions options_;
  NodeFlags nodes_;
  std::string quantization_;
  bool tensor_ = false, pipeline_ = false;
  size_t stages_ = 0, step_tokens_ = 0;
};

// Loads the model, and logs who holds what.
std::unique_ptr<Engine> start_engine(Deployment deployment);

}  // namespace yoke::cli

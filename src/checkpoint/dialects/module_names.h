// How quantisation configs refer to the modules of a model.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// "model.layers.0.mlp.up_proj" for that module's weight. A fused stack of experts has no ".weight" to drop.
std::string_view module_of(std::string_view tensor);

// One spelling for a module under every dialect's prefixes, and for experts whether apart, stacked or fused:
// "language_model.model.layers.0.mlp.switch_mlp.up_proj" gives "layers.0.mlp.experts.up_proj".
std::string canonical_module(std::string_view module);

// A list such as modules_to_not_convert. An entry is a run of whole parts of a module's name, in which * stands for
// anything, or "re:" and a regular expression that matches from the start of the name.
class ModulePatterns {
 public:
  void add(const std::vector<std::string>& patterns);
  bool matches(std::string_view module) const;

 private:
  std::vector<std::string> runs_, globs_;
  std::vector<std::shared_ptr<void>> expressions_;
};

}  // namespace yoke

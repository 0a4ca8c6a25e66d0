// Telling checkpoints apart without reading them through.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "checkpoint/model_source.h"
#include "cluster/digest.h"

namespace yoke::shipping {

struct OpenCheckpoint {
  std::shared_ptr<const WeightSource> original;
  // From its tensors' names, shapes and a sample of their values. Copies have the same one, and different models almost
  // never do. It decides only where to look, never what to trust.
  Digest likeness{};
  // From its files' inodes, sizes and times of change. No later state of the files has the same one.
  Digest stamp{};
};

// `model` has stored weights.
OpenCheckpoint open_checkpoint(const ModelSource& model);

// The weights to run from a checkpoint with `model`'s config and this likeness, in one of `folders`, directly under
// one, or in the Hugging Face cache. Null if there is none.
std::shared_ptr<const WeightSource> find_local_copy(ModelSource model, const Digest& likeness,
                                                    std::span<const std::filesystem::path> folders);

}  // namespace yoke::shipping

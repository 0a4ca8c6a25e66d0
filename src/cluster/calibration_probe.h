// Small Programs that stand for parts of a model. They are made of the real blocks, so that any back end runs them
// with the kernels and fusions that it will use for the model.
#pragma once

#include <memory>
#include <vector>

#include "models/model.h"

namespace yoke::calibration {

// So many residual blocks of one kind, between an embedding and an output matrix of a few tokens.
struct Probe {
  // A `trivial` block is an MLP so narrow that only fixed costs remain.
  enum class Block : uint8_t { trivial, mlp, attention, delta_net, experts };

  Block block = Block::mlp;
  WeightFormat format = kBf16;
  size_t blocks = 1, width = 0;
  size_t middle = 0;                              // Of the MLP, or of each expert.
  size_t heads = 0, key_heads = 0, head_dim = 0;  // Of attention, or of the delta net.
  size_t experts = 0, chosen = 0;
  // The tokens of each timed Step, and those in the cache before it. A slow device takes fewer of both.
  std::vector<size_t> trials;
  size_t context = 0;

  void fields(auto& visit) {
    visit(block, format.code, format.bits, format.group, format.scale, blocks, width, middle, heads, key_heads,
          head_dim, experts, chosen, trials, context);
  }
};

inline constexpr size_t kProbeVocabulary = 256;
inline constexpr size_t kWidestProbe = 1 << 15;  // A rank refuses more, in any width or in all heads together.
// In a rank's list, the probe whose first trial is most like a stage's decode.
inline constexpr size_t kRelayedProbe = 2;

// Noise with the matrices in `format`. Rows are copied from one pattern, which is many times quicker than drawing them.
std::unique_ptr<WeightSource> make_probe_weights(WeightFormat format);

// With a layer for each block. Throws on sizes that make no sense.
std::unique_ptr<Model> make_probe_model(const Probe& probe);

}  // namespace yoke::calibration

#include "cluster/calibration_probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "models/blocks/attention.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/experts.h"
#include "models/blocks/mlp.h"

namespace yoke::calibration {
namespace {

constexpr NormStyle kNorm{1e-6F};
constexpr size_t kMostBlocks = 1 << 10, kLongest = 1 << 15;

// Codes that are finite in `format`, from any multiple of four bytes on.
std::vector<std::byte> make_pattern(WeightFormat format) {
  constexpr size_t kBytes = 1 << 18;
  std::vector<std::byte> pattern(kBytes);
  for (size_t i = 0; i < kBytes / (format.is_plain() ? element_bytes(format.code) : 1); ++i) {
    const auto draw = static_cast<uint16_t>(random_bits(0, i));
    if (format.is_plain()) {
      write_element(format.code, pattern.data(), i, (static_cast<float>(draw) - 0x1p15F) * 0x1p-20F);
    } else {
      pattern[i] = static_cast<std::byte>(format.code == Element::e4m3 ? RandomRecipe::e4m3_code(draw) : draw);
    }
  }
  return pattern;
}

void fill_elements(std::vector<std::byte>& bytes, Element type, float value) {
  if (bytes.empty()) return;
  write_element(type, bytes.data(), 0, value);
  for (size_t done = element_bytes(type); done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
}

class ProbeWeights final : public WeightSource {
 public:
  explicit ProbeWeights(WeightFormat format)
      : format_(format), pattern_(make_pattern(format)), plain_pattern_(make_pattern(kBf16)) {}

  WeightFormat format_of(const WeightSpec& weight) const override {
    return weight.role == WeightRole::matrix ? format_ : kBf16;
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    MatrixBlock block(format_of(weight), rows.size(), columns.size());
    const WeightFormat format = block.format;
    if (weight.role == WeightRole::gain) return fill_elements(block.codes, format.code, 1), block;

    const std::vector<std::byte>& pattern = format == format_ ? pattern_ : plain_pattern_;
    const size_t row_bytes = format.code_bytes(columns.size());
    const uint64_t key = hash_text(weight.name);
    for (size_t row = 0; row < rows.size(); ++row) {
      const size_t start = random_bits(key, rows.begin + row) % (pattern.size() - row_bytes) / 4 * 4;
      std::memcpy(&block.codes[row * row_bytes], &pattern[start], row_bytes);
    }
    // Integer codes are centred on zero, and all are about as large as the plain values.
    const float middle = format.has_biases() ? static_cast<float>((1U << format.bits) - 1) / 2 : 8;
    const float step = std::exp2(-5 - std::round(std::log2(middle)));
    if (format == kFp8 || format == kNvfp4) std::ranges::fill(block.row_scales, step);
    fill_elements(block.scales, format.scale, format == kNvfp4 ? 1 : step);
    fill_elements(block.biases, format.scale, -middle * step);
    return block;
  }

 private:
  WeightFormat format_;
  std::vector<std::byte> pattern_, plain_pattern_;
};

void check_sizes(const Probe& probe) {
  const auto is_within = [](size_t size, size_t most) { return size >= 1 && size <= most; };
  const bool has_heads = probe.block == Probe::Block::attention || probe.block == Probe::Block::delta_net;
  const bool is_sound =
      is_within(probe.blocks, kMostBlocks) && is_within(probe.width, kWidestProbe) && probe.context <= kLongest &&
      std::ranges::all_of(probe.trials, [&](size_t tokens) { return is_within(tokens, kLongest); }) &&
      (has_heads ? is_within(probe.head_dim, kWidestProbe) && is_within(probe.heads, kWidestProbe / probe.head_dim) &&
                       is_within(probe.key_heads, probe.heads)
                 : is_within(probe.middle, kWidestProbe)) &&
      (probe.block != Probe::Block::experts || is_within(probe.experts, kMostBlocks));
  if (!is_sound) fail("the head asked for a calibration with sizes that make no sense");
}

Value add_block(ProgramBuilder& builder, const Probe& probe, const std::string& module, Value in) {
  switch (probe.block) {
    case Probe::Block::attention: {
      AttentionSettings settings{.heads = probe.heads, .kv_heads = probe.key_heads, .head_dim = probe.head_dim};
      settings.rotation.frequencies.assign(probe.head_dim / 2, 0.01F);
      return attention(builder, module, in, settings);
    }
    case Probe::Block::delta_net:
      return delta_net(builder, module, in,
                       {probe.key_heads, probe.heads, probe.head_dim, probe.head_dim, 4, kNorm.epsilon});
    case Probe::Block::experts:
      return mixture_of_experts(builder, module, in, {probe.experts, probe.middle, {.chosen = probe.chosen}});
    default:
      return gated_mlp(builder, module, in, probe.middle);
  }
}

class ProbeModel final : public Model {
 public:
  explicit ProbeModel(const Probe& probe)
      : probe_(probe), shape_{probe.blocks, probe.width, kProbeVocabulary, 2 * kLongest} {}

  const ModelShape& shape() const override { return shape_; }
  Value embed(ProgramBuilder& builder) const override { return builder.embed(vocabulary(builder), 0); }
  Value layer(ProgramBuilder& builder, size_t index, Value stream) const override {
    const std::string module = fmt::format("blocks.{}", index);
    const Value in = rms_norm(builder, module + ".input", stream, probe_.width, kNorm);
    return builder.mix(stream, add_block(builder, probe_, module, in));
  }
  Value logits(ProgramBuilder& builder, Value stream) const override {
    return builder.linear(rms_norm(builder, "norm", stream, probe_.width, kNorm), vocabulary(builder));
  }
  bool ignores_tensor(std::string_view /*name*/) const override { return false; }

 private:
  MatrixId vocabulary(ProgramBuilder& builder) const {
    return builder.matrix_rows({"vocabulary", {kProbeVocabulary, probe_.width}}, {0, kProbeVocabulary});
  }

  Probe probe_;
  ModelShape shape_;
};

}  // namespace

std::unique_ptr<WeightSource> make_probe_weights(WeightFormat format) { return std::make_unique<ProbeWeights>(format); }

std::unique_ptr<Model> make_probe_model(const Probe& probe) {
  check_sizes(probe);
  return std::make_unique<ProbeModel>(probe);
}

}  // namespace yoke::calibration

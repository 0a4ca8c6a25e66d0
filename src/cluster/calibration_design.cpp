#include "cluster/calibration_design.h"

#include <algorithm>
#include <cmath>

#include "program/cost.h"

namespace yoke::calibration {
namespace {

using Block = Probe::Block;

constexpr size_t kUnit = 128;  // Of widths: whole quantisation groups and tiles in any format.
constexpr double kWidest = 8192, kMegabyte = 1 << 20;

double real(size_t count) { return static_cast<double>(count); }

template <class Op>
const Op* first_of(const Program& program) {
  for (const Operation& operation : program.operations) {
    if (const auto* found = std::get_if<Op>(&operation)) return found;
  }
  return nullptr;
}

// The dense matrices of one format.
struct Products {
  WeightFormat format;
  double bytes = 0;
  double layer_values = 0, layer_squares = 0;  // Of those in layers: the sums of their sizes and of the squares.
};

// The one or two formats that matter, the larger first.
std::vector<Products> main_formats(const Program& model) {
  std::vector<Products> formats;
  double all_bytes = 0;
  for (const Operation& operation : model.operations) {
    const auto* linear = std::get_if<op::Linear>(&operation);
    if (linear == nullptr) continue;
    const WeightSlice& matrix = model[linear->weight];
    auto own = std::ranges::find(formats, matrix.format, &Products::format);
    if (own == formats.end()) own = formats.insert(own, {matrix.format});
    own->bytes += real(matrix.bytes());
    all_bytes += real(matrix.bytes());
    if (model[linear->in].rows != Rows::tokens) continue;
    const double values = real(matrix.row_count() * matrix.columns.size());
    own->layer_values += values, own->layer_squares += values * values;
  }
  std::ranges::stable_sort(formats, std::greater(), &Products::bytes);
  formats.resize(formats.size() > 1 && formats[1].bytes > all_bytes / 10 ? 2 : 1);
  return formats;
}

class Designer {
 public:
  Designer(const Program& model, const Scale& scale)
      : model_(model),
        scale_(scale),
        hidden_(real(model[first_of<op::Embed>(model)->out].width)),
        power_(scale.is_gpu ? 32 : std::min(real(scale.threads), 32.0)),
        // Several times the last cache of a processor with so many cores. A model that fits in it stays there too.
        streamed_bytes_(std::min({std::clamp(16 * power_, 128.0, 512.0) * kMegabyte, real(scale.memory) / 4,
                                  real(ProgramCost(model, false).weight_bytes())})) {}

  std::vector<Probe> probes() && {
    for (const size_t blocks : {1, 16}) {
      probes_.push_back({.block = Block::trivial, .blocks = blocks, .width = 64, .middle = 64, .trials = {1}});
    }
    const std::vector<Products> formats = main_formats(model_);
    for (const Products& products : formats) add_products(products);
    if (const auto* experts = first_of<op::Experts>(model_)) add_experts(*experts);
    if (const auto* attention = first_of<op::Attention>(model_)) add_attention(*attention, formats.front().format);
    if (const auto* rule = first_of<op::DeltaRule>(model_)) add_delta_net(*rule, formats.front().format);
    return std::move(probes_);
  }

 private:
  static double bytes_per_value(WeightFormat format) { return real(format.row_bytes(kUnit)) / kUnit; }

  // With matrices of `hidden_` by `middle`, both shrunk alike until one has at most `most_values`.
  Probe shaped(Block block, WeightFormat format, double middle, double most_values) const {
    const double shrink = std::min(std::sqrt(most_values / (hidden_ * middle)), 1.0);
    const auto whole = [&](double size) {
      return std::max(static_cast<size_t>(std::min(size * shrink, kWidest)) / kUnit, size_t{1}) * kUnit;
    };
    return {.block = block, .format = format, .width = whole(hidden_), .middle = whole(middle)};
  }

  // With as many blocks as stream from memory.
  Probe streamed(Block block, WeightFormat format, double middle, size_t matrices) const {
    constexpr double kFewestBlocks = 2, kMostBlocks = 128;
    const double values = streamed_bytes_ / bytes_per_value(format) / real(matrices);
    Probe probe = shaped(block, format, middle, values / kFewestBlocks);
    probe.blocks = static_cast<size_t>(std::clamp(values / real(probe.width * probe.middle), 1.0, kMostBlocks));
    return probe;
  }

  // Few tokens are bound by reading, so they need much memory. Many are bound by arithmetic, and need little.
  void add_products(const Products& products) {
    const double middle =
        products.layer_values == 0 ? hidden_ : products.layer_squares / products.layer_values / hidden_;
    probes_.push_back(streamed(Block::mlp, products.format, middle, 3));
    probes_.back().trials = {1, 4, 32};
    const double most_values = std::min(power_ * kMegabyte, real(probes_.back().width * probes_.back().middle));
    probes_.push_back(shaped(Block::mlp, products.format, middle, most_values));
    probes_.back().trials = {scale_.step_tokens};
  }

  void add_experts(const op::Experts& experts) {
    const size_t chosen = std::min<size_t>(model_[experts.routes].width / 2, 8);
    const size_t count = std::min(experts.all_experts, 4 * chosen);
    const WeightSlice& gate = model_[experts.experts.front().gate];
    const auto add = [&](Probe probe, std::vector<size_t> trials) {
      probe.experts = count, probe.chosen = chosen, probe.trials = std::move(trials);
      probes_.push_back(std::move(probe));
    };
    const Probe large = streamed(Block::experts, gate.format, real(gate.row_count()), 3 * count);
    add(large, {1, 32});
    const double most_values = std::min(power_ * kMegabyte / real(chosen), real(large.width * large.middle));
    add(shaped(Block::experts, gate.format, real(gate.row_count()), most_values), {scale_.step_tokens});
  }

  // These two have the model's heads, a few for each thread, and so narrow a stream that their products count little.
  Probe with_heads(Block block, WeightFormat format, size_t heads, size_t heads_per_key, size_t head_dim) const {
    const auto wanted = static_cast<size_t>(4 * power_);
    const size_t most_heads = std::max<size_t>(kWidestProbe / head_dim, 1);
    heads_per_key = std::min(heads_per_key, most_heads);
    const size_t key_heads = std::min(divide_up(std::min(heads, wanted), heads_per_key), most_heads / heads_per_key);
    return {.block = block,
            // A head need not be whole quantisation groups.
            .format = key_heads * heads_per_key * head_dim % kUnit == 0 ? format : kBf16,
            .blocks = 2,
            .width = kUnit,
            .heads = key_heads * heads_per_key,
            .key_heads = key_heads,
            .head_dim = head_dim,
            .trials = {divide_up(scale_.step_tokens, 2), 1}};
  }

  void add_attention(const op::Attention& attention, WeightFormat format) {
    const size_t heads = model_[attention.queries].width / attention.head_dim;
    probes_.push_back(with_heads(Block::attention, format, heads, attention.heads_per_kv, attention.head_dim));
    probes_.back().context = std::min<size_t>(2 * scale_.step_tokens, 8192);
  }

  void add_delta_net(const op::DeltaRule& rule, WeightFormat format) {
    probes_.push_back(with_heads(Block::delta_net, format, model_[rule.a].width, rule.heads_per_key, rule.key_dim));
  }

  const Program& model_;
  Scale scale_;
  double hidden_, power_, streamed_bytes_;
  std::vector<Probe> probes_;
};

}  // namespace

std::vector<Probe> design_probes(const Program& model, const Scale& scale) { return Designer(model, scale).probes(); }

}  // namespace yoke::calibration

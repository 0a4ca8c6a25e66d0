// Products with one input are stacked into one matrix, so that a few tokens take a single launch for all of them.
#include <algorithm>

#include "backends/cuda/compilation.h"
#include "backends/cuda/kernels/products.h"

namespace yoke::cuda {
namespace {

// From here on, expanding a matrix for cuBLASLt is repaid by its faster products.
constexpr int kTokensToExpand = 384;
constexpr size_t kMostExpandedBytes = size_t{384} << 20;

// `first`, and the later products that can share its launch.
std::vector<op::Linear> siblings_of(const Compilation& c, const op::Linear& first) {
  std::vector<op::Linear> siblings = {first};
  const WeightSlice& slice = c.program[first.weight];
  if (codec_for(slice, c.options.precise) == Codec::general || c.weights.find(first.weight) != nullptr) return siblings;
  for (const Operation& operation : c.program.operations) {
    const auto* other = std::get_if<op::Linear>(&operation);
    if (other == nullptr || other->in != first.in || other->out <= first.out || siblings.size() == kMostParts) continue;
    const WeightSlice& candidate = c.program[other->weight];
    if (candidate.format == slice.format && candidate.spec.role == slice.spec.role && !c.weights.find(other->weight)) {
      siblings.push_back(*other);
    }
  }
  return siblings;
}

// The operation that alone reads two siblings, as silu(first) * second.
std::optional<op::Gate> gate_of(Compilation& c, const std::vector<op::Linear>& siblings) {
  const auto is_plain = [&](const op::Linear& linear) {
    const Values::Entry& entry = c.values[linear.out];
    return !linear.bias && entry.home_readers == 1 && entry.narrow == nullptr &&
           c.width(linear.out) == c.width(siblings[0].out);
  };
  if (siblings.size() != 2 || !std::ranges::all_of(siblings, is_plain)) return {};
  for (const Operation& operation : c.program.operations) {
    const auto* gate = std::get_if<op::Gate>(&operation);
    if (gate != nullptr && gate->gate == siblings[0].out && gate->in == siblings[1].out &&
        gate->activation == op::Activation::silu) {
      return *gate;
    }
  }
  return {};
}

class Linears {
 public:
  Linears(Compilation& c, std::vector<op::Linear> siblings, std::optional<op::Gate> gate)
      : c_(c), siblings_(std::move(siblings)), gate_(gate), rows_(c.program[siblings_[0].in].rows) {
    std::vector<MatrixId> ids(siblings_.size());
    std::ranges::transform(siblings_, ids.begin(), &op::Linear::weight);
    if (c.weights.find(ids[0]) == nullptr) c.weights.stack(ids, codec_for(c.program[ids[0]], c.options.precise));
    for (const MatrixId id : ids) placements_.push_back(c.weights.find(id));
    matrix_ = placements_[0]->matrix;
    in_ = c.operand(siblings_[0].in, matrix_.codec != Codec::general);
    follows_routing_ =
        c.routes.value && !c.routes.are_settled && matrix_.codec != Codec::general && rows_ == Rows::tokens;
    c.routes.are_settled |= follows_routing_;
    c.fuser.flush();
    follows_product_ = c.schedule.size() == c.end_of_product;
    if (matrix_.codec != Codec::general) c.end_of_product = c.schedule.size() + 1;

    const auto most_tokens = static_cast<int>(c.most_rows(rows_));
    if (most_tokens <= kStreamTokens) return;
    if (matrix_.codec != Codec::general) partials_ = c.schedule.new_bytes(partial_sums(c.queue) * sizeof(float));
    if (!suits_blas(most_tokens) || !Blas::is_available()) return;
    if (!c.blas) c.blas.emplace(c.stream);
    blas_ = &*c.blas;
    if (matrix_.codec == Codec::bf16) return;
    const size_t padded = round_up(matrix_.columns, kChunk);
    const int tallest = std::ranges::max(placements_, {}, &Weights::Placement::rows)->rows;
    const size_t bands = divide_up(tallest * padded * (in_->view.narrow ? 2 : 4), kMostExpandedBytes);
    band_rows_ = static_cast<int>(round_up(divide_up(tallest, bands), 256));
    expanded_ = c.schedule.new_rows(std::min(band_rows_, tallest), padded, in_->view.narrow);
  }

  std::vector<Buffer*> buffers() const {
    std::vector<Buffer*> all = {in_, partials_, expanded_, gate_ ? c_.home(gate_->out) : nullptr};
    for (const op::Linear& linear : siblings_) all.push_back(c_.home(linear.out));
    return all;
  }

  void operator()() const {
    const int tokens = c_.batch.count(rows_);
    Product product{.matrix = matrix_,
                    .rows = matrix_.rows,
                    .in = in_->view,
                    .tokens = tokens,
                    .follows_routing = follows_routing_,
                    .follows_product = follows_product_};
    for (size_t i = 0; i < siblings_.size(); ++i) {
      product.parts[product.part_count++] = {placements_[i]->first_row, placements_[i]->rows,
                                             c_.home(siblings_[i].out)->view, c_.weights[siblings_[i].bias]};
    }
    if (blas_ != nullptr && suits_blas(tokens)) return multiply_with_blas(product);
    if (matrix_.codec == Codec::general) return general_product(c_.queue, product, nullptr);
    if (gate_) product.gated = true, product.part_count = 1, product.parts[0].out = c_.home(gate_->out)->view;
    if (can_stream(product)) return stream_product(c_.queue, product);
    tiled_product(c_.queue, product, {}, partials_->data<float>());
  }

 private:
  // The formats with scales of their own for each chunk are left out, since BF16 would round their values.
  bool suits_blas(int tokens) const {
    const Codec codec = matrix_.codec;
    if (codec == Codec::bf16 || codec == Codec::general) return tokens > kStreamTokens;
    return (codec == Codec::fp8 || codec == Codec::nvfp4 || codec == Codec::mxfp4) && tokens >= kTokensToExpand;
  }

  void multiply_with_blas(const Product& product) const {
    for (int i = 0; i < product.part_count; ++i) {
      const Part& part = product.parts[i];
      const std::optional<float> scale = placements_[i]->common_scale;
      const int band = expanded_ != nullptr ? band_rows_ : part.rows;
      for (int first = 0; first < part.rows; first += band) {
        const int rows = std::min(band, part.rows - first);
        View weights{matrix_.codes + part.first_row * matrix_.pitch, static_cast<int>(matrix_.pitch / 2), true};
        if (expanded_ != nullptr) expand(c_.queue, matrix_, part.first_row + first, rows, weights = expanded_->view);
        View out = part.out;
        out.data = static_cast<std::byte*>(out.data) + static_cast<size_t>(first) * (out.narrow ? 2 : 4);
        blas_->multiply(weights, rows, matrix_.columns, product.in, product.tokens, out, scale.value_or(1));
      }
      if (!scale || part.bias != nullptr)
        finish_part(c_.queue, part, scale ? nullptr : matrix_.row_scales, product.tokens);
    }
    if (!gate_) return;
    Chains chains{.count = 1, .tokens = c_.batch.tokens()};
    chains.chains[0] = {.width = product.parts[0].rows,
                        .source = Chain::Source::load,
                        .in = product.parts[1].out,
                        .gate = product.parts[0].out,
                        .gate_is_silu = true,
                        .outs = {c_.home(gate_->out)->view}};
    run_chains(c_.queue, chains, product.tokens);
  }

  Compilation& c_;
  std::vector<op::Linear> siblings_;
  std::optional<op::Gate> gate_;
  Rows rows_;
  std::vector<const Weights::Placement*> placements_;
  Matrix matrix_{};
  Blas* blas_ = nullptr;
  bool follows_routing_ = false, follows_product_ = false;
  int band_rows_ = 0;
  Buffer *in_ = nullptr, *partials_ = nullptr, *expanded_ = nullptr;
};

}  // namespace

void compile(Compilation& c, const op::Linear& linear) {
  std::vector<op::Linear> siblings = siblings_of(c, linear);
  const std::optional<op::Gate> gate = gate_of(c, siblings);
  for (const op::Linear& sibling : siblings) c.done_early.insert(sibling.out);
  if (gate) c.done_early.insert(gate->out);
  const Linears task(c, std::move(siblings), gate);
  c.add(c.program[linear.in].rows, task.buffers(), task);
}

}  // namespace yoke::cuda

#include "backends/cuda/compilation.h"
#include "backends/cuda/kernels/routing.h"

namespace yoke::cuda {
namespace {

// One of the two products of every expert.
class ExpertProduct {
 public:
  // `ids` has one matrix for each expert, or its gate and up matrices.
  ExpertProduct(Compilation& c, const std::vector<MatrixId>& ids, Codec codec, bool gated) {
    const auto rows = static_cast<int>(c.program[ids[0]].row_count());
    product_ = {.rows = static_cast<int>(round_up(rows, 8)) * (gated ? 2 : 1), .gated = gated, .part_count = 1};
    product_.parts[0].rows = rows;
    if (codec == Codec::general) {
      matrices_ = c.weights.keep<Matrix>(c.weights.place_apart(ids));
    } else {
      product_.matrix = c.weights.stack(ids, codec);
    }
  }

  Product with(Routing routing, View in, View out, int tokens) const {
    Product product = product_;
    product.routing = routing, product.in = in, product.parts[0].out = out, product.tokens = tokens;
    product.routing.is_second = !product.gated;
    return product;
  }

  const Matrix* matrices() const { return matrices_; }

 private:
  Product product_{};
  const Matrix* matrices_ = nullptr;
};

}  // namespace

void compile(Compilation& c, const op::Route& route) {
  if (c.width(route.logits) > kMostExperts)
    fail("a layer has {} experts; the limit is {}", c.width(route.logits), kMostExperts);
  c.add(Rows::tokens, {c.home(route.logits), c.home(route.out)}, [&c, route] {
    const Route settings{c.home(route.logits)->view,
                         c.home(route.out)->view,
                         c.width(route.logits),
                         static_cast<int>(route.chosen),
                         route.scoring == op::Scoring::softmax,
                         route.normalise,
                         route.logit_scale,
                         route.weight_scale,
                         c.weights[route.selection_bias]};
    cuda::route(c.queue, settings, c.batch.count(Rows::tokens));
  });
  c.routes = {route.out};
}

void compile(Compilation& c, const op::Experts& experts) {
  const Codec codec = codec_for(c.program, experts, c.options.precise);
  std::vector<MatrixId> firsts, seconds;
  for (const op::Experts::Expert& expert : experts.experts) {
    firsts.insert(firsts.end(), {expert.gate, expert.up});
    seconds.push_back(expert.down);
  }
  const ExpertProduct up(c, firsts, codec, true), down(c, seconds, codec, false);
  const Routing shape{{},
                      c.width(experts.routes) / 2,
                      static_cast<int>(experts.first_expert),
                      static_cast<int>(experts.experts.size()),
                      static_cast<int>(experts.all_experts)};
  const size_t most_tokens = c.most_rows(Rows::tokens), most_pairs = most_tokens * shape.chosen;
  Buffer *in = c.operand(experts.in, codec != Codec::general), *routes = c.home(experts.routes),
         *out = c.home(experts.out);
  Buffer* middle = c.schedule.new_rows(most_pairs, c.program[firsts[0]].row_count(), in->view.narrow);
  Buffer* pairs = c.schedule.new_bytes(most_pairs * sizeof(int));
  Buffer* tiles = c.schedule.new_bytes(most_expert_tiles(shape, static_cast<int>(most_tokens)) * sizeof(ExpertTile));

  const bool routes_are_settled = c.routes.value == experts.routes && c.routes.are_settled;
  c.routes = {};

  c.add(Rows::tokens, {in, routes, out, middle, pairs, tiles}, [=, &c, &experts] {
    const int tokens = c.batch.count(Rows::tokens);
    Routing routing = shape;
    routing.routes = routes->view;
    Product first = up.with(routing, in->view, middle->view, tokens);
    Product second = down.with(routing, middle->view, out->view, tokens);
    first.routes_are_settled = routes_are_settled, second.routes_are_settled = second.follows_product = true;
    if (codec == Codec::general) {
      general_product(c.queue, first, up.matrices());
      general_product(c.queue, second, down.matrices());
    } else if (can_stream(first)) {
      stream_product(c.queue, first);
      stream_product(c.queue, second);
    } else {
      const SortedPairs sorted{pairs->data<int>(), tiles->data<ExpertTile>(), most_expert_tiles(routing, tokens)};
      sort_pairs(c.queue, routing, tokens, sorted);
      tiled_product(c.queue, first, sorted, nullptr);
      tiled_product(c.queue, second, sorted, nullptr);
      if (experts.experts.size() != experts.all_experts) zero_absent_pairs(c.queue, second);
    }
  });
}

}  // namespace yoke::cuda

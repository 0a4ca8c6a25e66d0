// Products of weights with activations.
#pragma once

#include "backends/cuda/kernels/matrix.h"

namespace yoke::cuda {

// The most tokens that one pass of stream_product serves.
inline constexpr int kStreamTokens = 8;
// The tokens in a tile of tiled_product.
inline constexpr int kTileTokens = 64;
// It may read this many rows from the start of a matrix or an expert, even a shorter one.
inline constexpr int kMostPassRows = 96;
inline constexpr int kMostParts = 6;

// Some rows of a matrix, and where their products go.
struct Part {
  int first_row, rows;
  View out;
  const float* bias;
};

// Which expert each "pair" of a token and one of its slots goes to. Pair p is slot p % chosen of token p / chosen.
struct Routing {
  View routes;  // Absent where there are no experts.
  int chosen, first_expert, experts, all_experts;
  // The first product reads tokens and writes pairs. The second reads pairs and writes tokens of [chosen][rows].
  bool is_second;
};

// The pairs whose experts are held here, sorted by expert and cut into tiles.
struct ExpertTile {
  int expert, first, count;  // A count of zero marks a tile that is not needed.
};
struct SortedPairs {
  int* pairs;
  ExpertTile* tiles;
  int most_tiles;
};

// With experts, `matrix` holds one after another, each of `rows`.
struct Product {
  Matrix matrix;
  int rows;  // A multiple of 8.
  // The second half of the rows is multiplied by the silu of the first, and parts[0] gets the result.
  bool gated;
  int part_count;
  Part parts[kMostParts];
  View in;
  int tokens;
  Routing routing;
  // Experts' weights can load early only if their routes were written before the kernel began. They were, after a
  // streaming product that follows the routing or is itself routed: it lets nothing begin until they are there.
  bool follows_routing, routes_are_settled;
  bool follows_product;  // Directly, so that it begins only as that one ends, with no small kernel beside it.
};

// On tensor cores, reading each weight once at the speed of memory, for a few tokens. `in` is narrow.
bool can_stream(const Product& product);
void stream_product(const Queue& queue, const Product& product);

// On tensor cores, for any number of tokens. `sorted` is for experts. `partials` may be null; it has room for
// partial_sums(queue) floats.
void tiled_product(const Queue& queue, const Product& product, SortedPairs sorted, float* partials);
size_t partial_sums(const Queue& queue);

// In FP32, for matrices that lie row by row. With experts, `matrices` has each one's own, or its gate and up matrix,
// and product.matrix only gives the columns.
void general_product(const Queue& queue, const Product& product, const Matrix* matrices);

// Multiplies the part's output by its row scales and adds its bias, in place.
void finish_part(const Queue& queue, const Part& part, const float* row_scales, int tokens);

}  // namespace yoke::cuda

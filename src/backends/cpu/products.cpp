#include "backends/cpu/products.h"

#include <algorithm>
#include <utility>

namespace yoke::cpu {
namespace {

// A block of weights stays in the L2 cache while every token passes, and a tile's activations in the L1.
constexpr size_t kWeightBlockBytes = 256 << 10, kActivationRowBytes = 4 << 10;
// How far ahead to fetch weights that come from memory, and those that come from that cache.
constexpr PrefetchDistances kStreamPrefetchBytes = all_ahead(1536), kBlockPrefetchBytes = all_ahead(512);

struct alignas(kCacheLine) TileSums {
  float values[kMaxTileTokens * kTilePanels * kMaxLanes];
};

// Calls visit(job, tiles) with each job's part of a thread's equal, unbroken share of all their bytes.
void for_each_in_share(std::span<const ProductJob> jobs, size_t owner, size_t threads, const auto& visit) {
  size_t total = 0, before = 0;
  for (const ProductJob& job : jobs) total += job.matrix->run_bytes();
  const Range share = even_piece(total, owner, threads);
  for (const ProductJob& job : jobs) {
    const PackedMatrix& matrix = *job.matrix;
    const auto tile_at = [&](size_t offset) {
      return std::min(divide_up(offset - std::min(offset, before), matrix.panel_bytes()), matrix.tiles);
    };
    visit(job, Range{tile_at(share.begin), tile_at(share.end)});
    before += matrix.run_bytes();
  }
}

}  // namespace

PreparedRows::PreparedRows(Schedule& schedule, size_t most_rows, std::span<const PackedMatrix* const> matrices,
                           const Multiplier& multiplier)
    : multiplier_(&multiplier), columns_(matrices[0]->columns) {
  std::array<bool, kForms> is_needed{};
  for (const PackedMatrix* matrix : matrices) {
    const auto is_alike = [&](const PackedMatrix* other) {
      return other->format == matrix->format && other->is_router == matrix->is_router;
    };
    if (std::ranges::any_of(kinds_, is_alike)) continue;
    kinds_.push_back(matrix);
    padded_columns_ = std::max(padded_columns_, matrix->padded_columns());
    for (size_t tokens = 1; tokens <= most_rows; ++tokens) {
      is_needed[static_cast<size_t>(multiplier.method_for(*matrix, tokens).product->form)] = true;
    }
  }
  for (size_t form = 0; form < kForms; ++form) {
    // An odd number of cache lines keeps the rows of a tile in different cache sets.
    const size_t lines = divide_up(prepared_bytes(static_cast<Form>(form), padded_columns_), kCacheLine) | 1;
    buffers_.push_back(&schedule.new_buffer(is_needed[form] ? most_rows : 0, lines * kCacheLine));
  }
}

void PreparedRows::set(size_t index, const float* values, size_t tokens) const {
  std::array<bool, kForms> done{};
  for (const PackedMatrix* matrix : kinds_) {
    const auto form = static_cast<size_t>(multiplier_->method_for(*matrix, tokens).product->form);
    if (!std::exchange(done[form], true)) {
      multiplier_->kernels().prepare[form](values, columns_, padded_columns_, buffers_[form]->row_data(index));
    }
  }
}

// How one job is cut into pieces of work.
struct Multiplier::Blocking {
  Method method;
  size_t steps, tiles, tokens;  // In a block.
  size_t tile_blocks, token_blocks;
};

Multiplier::Multiplier(const Kernels& kernels, bool precise)
    : kernels_(kernels), f32_(kernels.for_format(kF32)), bf16_(kernels.for_format(kBf16)), precise_(precise) {}

Method Multiplier::method_for(const FormatKernels& format, size_t tokens, bool exact) const {
  const auto rounds = [&](const FormatKernels& each) {
    return !precise_ && !exact && tokens >= each.rounded_from_tokens;
  };
  if (rounds(format)) return {&format, &format.rounded};
  if (tokens <= format.exact_up_to_tokens) return {&format, &format.exact};
  if (format.expand_to_bf16 != nullptr && rounds(*bf16_)) return {bf16_, &bf16_->rounded, format.expand_to_bf16};
  return {f32_, &f32_->exact, format.expand_to_f32};
}

size_t Multiplier::scratch_bytes() { return kWeightBlockBytes; }

Multiplier::Blocking Multiplier::blocking_for(const ProductJob& job, size_t threads) const {
  const PackedMatrix& matrix = *job.matrix;
  const FormatKernels& format = *matrix.format;
  Blocking blocking{method_for(matrix, job.tokens)};
  const Method& method = blocking.method;
  const size_t step_bytes = format.step_columns / method.format->step_columns * method.format->step_bytes;
  const size_t most_steps = std::min(kActivationRowBytes / prepared_bytes(method.product->form, format.step_columns),
                                     kWeightBlockBytes / (kTilePanels * step_bytes));
  blocking.steps = divide_up(matrix.steps, divide_up(matrix.steps, most_steps));

  // Several pieces for each thread let the faster ones take more. Tokens are cut only when the tiles are too few.
  const size_t pieces = threads == 1 ? 1 : 8 * threads;
  blocking.tiles =
      std::min(kWeightBlockBytes / (kTilePanels * blocking.steps * step_bytes), divide_up(matrix.tiles, pieces));
  blocking.tile_blocks = divide_up(matrix.tiles, blocking.tiles);
  constexpr size_t kFewestTokens = 48;
  const size_t tokens = std::max(kFewestTokens, divide_up(job.tokens, divide_up(pieces, blocking.tile_blocks)));
  blocking.tokens = round_up(tokens, method.product->tokens);
  blocking.token_blocks = divide_up(job.tokens, blocking.tokens);
  return blocking;
}

void Multiplier::run(std::span<const ProductJob> jobs, const Worker& worker) const {
  const bool one_pass = std::ranges::all_of(jobs, [&](const ProductJob& job) {
    const Method method = method_for(*job.matrix, job.tokens);
    return method.expand == nullptr && job.tokens <= method.product->tokens;
  });
  one_pass ? run_streaming(jobs, worker) : run_blocked(jobs, worker);
}

std::vector<Lookahead> Multiplier::first_reads(std::span<const ProductJob> jobs, size_t threads) {
  std::vector<Lookahead> reads(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    for_each_in_share(jobs, thread, threads, [&](const ProductJob& job, Range tiles) {
      if (tiles.empty() || reads[thread].first != nullptr) return;
      const PackedMatrix& matrix = *job.matrix;
      reads[thread] = {matrix.panels + tiles.begin * matrix.panel_bytes(), kTilePanels, matrix.run_bytes(),
                       std::min(tiles.size() * matrix.panel_bytes(), kWeightBlockBytes / kTilePanels)};
    });
  }
  return reads;
}

// Every weight is read once, so memory is the limit. Each thread streams through its share, and then helps with what
// its neighbours have left.
void Multiplier::run_streaming(std::span<const ProductJob> jobs, const Worker& worker) const {
  constexpr size_t kMostShares = 3;
  const size_t threads = worker.pool.size();
  for (size_t i = 0; i < std::min(threads, kMostShares); ++i) {
    const size_t owner = (worker.index + i) % threads;
    size_t total = 0, before = 0;
    for_each_in_share(jobs, owner, threads, [&](const ProductJob&, Range tiles) { total += tiles.size(); });
    // A claim waits for all earlier loads and stores, so the owner takes many tiles at first, and fewer as they run
    // out.
    const auto claim_after = [&](size_t taken) {
      const size_t count = i == 0 ? 1 + (total - std::min(taken, total)) / 4 : 1;
      return Range{0, count}.shifted(worker.pool.claim_from(owner, count));
    };
    Range claimed = claim_after(0);
    for_each_in_share(jobs, owner, threads, [&](const ProductJob& job, Range tiles) {
      while (claimed.begin < before + tiles.size()) {
        run_whole_tile(job, tiles.begin + claimed.begin - before);
        if (++claimed.begin == claimed.end) claimed = claim_after(claimed.end);
      }
      before += tiles.size();
    });
  }
}

void Multiplier::run_whole_tile(const ProductJob& job, size_t tile) const {
  const PackedMatrix& matrix = *job.matrix;
  const size_t lanes = kernels_.lanes;
  // Storing the sums would otherwise wait for memory.
  for (size_t row = tile * lanes; row < matrix.rows; row += matrix.tiles * lanes) {
    __builtin_prefetch(matrix.row_scales + row);
    __builtin_prefetch(job.out + row, 1);
  }
  const Product& product = *method_for(matrix, job.tokens).product;
  const Buffer& input = job.input->in_form(product.form);
  TileSums sums;
  product.tiles[job.tokens - 1]({matrix.format, matrix.panels + tile * matrix.panel_bytes(), matrix.run_bytes(),
                                 matrix.steps, input.row_data(job.first_input), input.row_bytes, sums.values,
                                 kTilePanels * lanes, false, kStreamPrefetchBytes});
  kernels_.store_tile({sums.values, job.tokens, tile * lanes, matrix.tiles * lanes, matrix.rows, matrix.row_scales,
                       job.bias, job.out, false});
}

void Multiplier::run_blocked(std::span<const ProductJob> jobs, const Worker& worker) const {
  size_t piece = worker.pool.claim(), before = 0;
  for (const ProductJob& job : jobs) {
    const Blocking blocking = blocking_for(job, worker.pool.size());
    const size_t end = before + blocking.tile_blocks * blocking.token_blocks;
    for (; piece < end; piece = worker.pool.claim()) {
      // Pieces taken at the same time lie far apart, so that two threads do not write the same cache lines.
      const size_t index = (piece - before) / blocking.token_blocks, half = divide_up(blocking.tile_blocks, 2);
      const size_t tile = (index / 2 + index % 2 * half) * blocking.tiles;
      const size_t token = (piece - before) % blocking.token_blocks * blocking.tokens;
      run_block(job, blocking, {tile, std::min(tile + blocking.tiles, job.matrix->tiles)},
                {token, std::min(token + blocking.tokens, job.tokens)}, worker.scratch);
      worker.advance_exchange();
    }
    before = end;
  }
}

void Multiplier::run_block(const ProductJob& job, const Blocking& blocking, Range tiles, Range tokens,
                           std::byte* scratch) const {
  const PackedMatrix& matrix = *job.matrix;
  const FormatKernels& format = *matrix.format;
  const Method& method = blocking.method;
  const Product& product = *method.product;
  const Buffer& input = job.input->in_form(product.form);
  TileSums sums;
  for (size_t step = 0; step < matrix.steps; step += blocking.steps) {
    const size_t steps = std::min(blocking.steps, matrix.steps - step);
    const std::byte* weights = matrix.panels + tiles.begin * matrix.panel_bytes() + step * format.step_bytes;
    Tile tile{method.format,   weights,     matrix.run_bytes(),           steps, nullptr,
              input.row_bytes, sums.values, kTilePanels * kernels_.lanes, false, kBlockPrefetchBytes};
    size_t tile_stride = matrix.panel_bytes();
    if (method.expand != nullptr) {
      tile.steps = steps * format.step_columns / method.format->step_columns;
      tile.panel_stride = tile.steps * method.format->step_bytes;
      for (size_t i = 0; i < tiles.size() * kTilePanels; ++i) {
        method.expand(format, weights + i / kTilePanels * tile_stride + i % kTilePanels * matrix.run_bytes(), steps,
                      scratch + i * tile.panel_stride);
      }
      weights = scratch;
      tile_stride = kTilePanels * tile.panel_stride;
    }
    for (size_t token = tokens.begin, count = 0; token < tokens.end; token += count) {
      const size_t left = tokens.end - token;
      count = divide_up(left, divide_up(left, product.tokens));  // Even tiles: 4 and 4 run faster than 6 and 2.
      tile.activations =
          input.row_data(job.first_input + token) + prepared_bytes(product.form, step * format.step_columns);
      for (size_t i = 0; i < tiles.size(); ++i) {
        tile.weights = weights + i * tile_stride;
        product.tiles[count - 1](tile);
        kernels_.store_tile({sums.values, count, (tiles.begin + i) * kernels_.lanes, matrix.tiles * kernels_.lanes,
                             matrix.rows, matrix.row_scales, job.bias, job.out + token * matrix.rows, step != 0});
      }
    }
  }
}

}  // namespace yoke::cpu

// Paged attention with a running softmax: scores exist only for one tile of queries and one block of keys at a time.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>

#include "backends/cpu/compilation.h"
#include "backends/cpu/head_cache.h"

namespace yoke::cpu {
namespace {

// A block of keys stays in the L2 cache while a block of queries passes.
constexpr size_t kBlockPages = kTilePanels, kBlockKeys = kBlockPages * kPageTokens, kBlockQueries = 96;
// With fewer tasks for each thread than this, the keys are split too.
constexpr size_t kTasksPerThread = 4;
constexpr PrefetchDistances kCachedPrefetchBytes = all_ahead(512);

// The matrices to fetch while those of a block are multiplied, one for each page. A tile's panels are neighbours, and
// fetching in that pattern gets half the bandwidth of four long streams. So each panel fetches from another page.
struct Upcoming {
  std::array<const std::byte*, kBlockPages> matrices;
  bool is_in_memory;
  size_t block_pages;

  // For a tile of `matrix`, which is number `index` of its block.
  PrefetchDistances beside(const Tile& tile, const std::byte* matrix, size_t index, size_t matrix_bytes) const {
    if (!is_in_memory) return kCachedPrefetchBytes;
    if (block_pages < kBlockPages) return all_ahead(matrices[index] - matrix);
    const size_t fetched = (index * matrix_bytes + (tile.weights - matrix)) / kBlockPages;
    PrefetchDistances distances;
    for (size_t p = 0; p < kTilePanels; ++p)
      distances[p] = matrices[p] + fetched - (tile.weights + p * tile.panel_stride);
    return distances;
  }
};

class AttentionLayer {
 public:
  AttentionLayer(Compilation& c, const op::Attention& op)
      : c_(c),
        op_(op),
        heads_(c.program[op.queries].width / op.head_dim),
        kv_heads_(c.program[op.keys].width / op.head_dim),
        block_tokens_(divide_up(kBlockQueries, op.heads_per_kv)),
        cache_(c.pages, op.window == 0 ? PagePool::full : PagePool::window, kv_heads_, op.head_dim, c.kernels,
               c.options.precise),
        query_bytes_(cache_.key_columns() * sizeof(float) + kCacheLine),
        partials_(c.schedule.new_buffer(2 * kTasksPerThread * c.pool.size(), partial_bytes())),
        finished_splits_(kTasksPerThread * c.pool.size()) {
    c.schedule.require_scratch(partial_bytes() + most_queries() * query_bytes_ + cache_.scratch_bytes());
  }

  Buffer* partials() const { return &partials_; }

  // A sequence of several query blocks has its keys stored before any task reads them. A shorter one leaves that to
  // its tasks, which spreads the work and has the page in the right core's cache.
  void store_row_of_long_sequence(size_t row, const Worker& worker) const {
    if (is_one_block(*c_.batch.rows[row].sequence)) return;
    for (size_t head = 0; head < kv_heads_; ++head) store(row, head, worker.scratch);
  }

  void run(const Worker& worker) {
    const size_t splits = split_count(worker.pool.size());
    size_t piece = worker.pool.claim(), tasks_before = 0, first_row = 0;
    for (const SequenceStep& sequence : c_.batch.step->sequences) {
      const size_t tokens = sequence.tokens.size(), blocks = divide_up(tokens, block_tokens_);
      for (; piece / splits < tasks_before + blocks * kv_heads_; piece = worker.pool.claim()) {
        const size_t index = piece / splits - tasks_before;
        const size_t first = (blocks - 1 - index % blocks) * block_tokens_;  // The longest blocks go first.
        const Task task = make_task(sequence, Range{first, std::min(first + block_tokens_, tokens)}.shifted(first_row),
                                    index / blocks);
        run_piece(task, piece, splits, worker.scratch);
        worker.advance_exchange();
      }
      tasks_before += blocks * kv_heads_;
      first_row += tokens;
    }
  }

 private:
  // The queries of some rows of one sequence that read one KV head, ordered by row and then by head.
  struct Task {
    const SequenceStep* sequence;
    Range rows, heads;
    size_t kv_head;

    size_t queries() const { return rows.size() * heads.size(); }
  };

  // For each query of a task, what it has gathered from some of the keys.
  struct Partial {
    float* sums;  // [queries][value_rows]
    SoftmaxState* states;
  };

  size_t most_queries() const { return block_tokens_ * op_.heads_per_kv; }
  size_t partial_bytes() const {
    return round_up(most_queries() * (cache_.value_rows() * sizeof(float) + sizeof(SoftmaxState)), kCacheLine);
  }
  Partial partial_at(std::byte* memory) const {
    auto* sums = reinterpret_cast<float*>(memory);
    return {sums, reinterpret_cast<SoftmaxState*>(sums + most_queries() * cache_.value_rows())};
  }
  bool is_one_block(const SequenceStep& sequence) const { return sequence.tokens.size() <= block_tokens_; }

  Range visible_keys(size_t row) const {
    const size_t end = c_.batch.rows[row].position + 1;
    return {op_.window == 0 ? 0 : end - std::min(end, op_.window), end};
  }
  // The pages that any of `rows` sees.
  Range visible_pages(size_t first_row, size_t last_row) const {
    return {visible_keys(first_row).begin / kPageTokens, divide_up(visible_keys(last_row).end, kPageTokens)};
  }
  float* head_of(Value value, size_t row, size_t head) const { return c_[value]->row(row) + head * op_.head_dim; }
  float* query_of(Value value, const Task& task, size_t query) const {
    return head_of(value, task.rows.begin + query / task.heads.size(), task.heads.begin + query % task.heads.size());
  }

  void store(size_t row, size_t head, std::byte* scratch) const {
    const Batch::Row& token = c_.batch.rows[row];
    const SequenceId id = token.sequence->sequence;
    size_t end = token.position + 1;
    // Products run past the last token with weights of zero, so it also covers any infinity of a discarded ending.
    if (end == token.sequence->position + token.sequence->tokens.size()) {
      end = std::min(round_up(end, kMaxLanes), c_.pages.written_end(id));
    }
    for (size_t position = token.position; position < end; ++position) {
      cache_.store(id, position, head, head_of(op_.keys, row, head), head_of(op_.values, row, head), scratch);
    }
  }

  Task make_task(const SequenceStep& sequence, Range rows, size_t kv_head) const {
    const size_t first = std::max(kv_head * op_.heads_per_kv, op_.head_offset) - op_.head_offset;
    return {&sequence, rows, {first, std::min((kv_head + 1) * op_.heads_per_kv - op_.head_offset, heads_)}, kv_head};
  }

  size_t split_count(size_t threads) const {
    const auto& sequences = c_.batch.step->sequences;
    const size_t tasks = sequences.size() * kv_heads_;
    if (tasks >= kTasksPerThread * threads) return 1;
    size_t longest = 0;
    for (const SequenceStep& sequence : sequences) {
      if (!is_one_block(sequence)) return 1;
      longest = std::max<size_t>(longest, sequence.position);
    }
    return std::min({threads / std::gcd(tasks, threads), divide_up(kTasksPerThread * threads, tasks),
                     1 + longest / (2 * kPageTokens)});
  }

  // Piece `piece % splits` of the task's keys. The last piece to finish writes the output.
  void run_piece(const Task& task, size_t piece, size_t splits, std::byte* scratch) {
    const Range all_pages = visible_pages(task.rows.begin, task.rows.end - 1);
    const Range pages = even_piece(all_pages.size(), piece % splits, splits).shifted(all_pages.begin);
    for (size_t row = task.rows.begin; row < task.rows.end && is_one_block(*task.sequence); ++row) {
      if (pages.contains(c_.batch.rows[row].position / kPageTokens)) store(row, task.kv_head, scratch);
    }
    attend(task, pages, partial_at(splits == 1 ? scratch : partials_.row_data(piece)), scratch + partial_bytes());
    if (splits == 1) return write_output(task, scratch, 1);
    if (std::atomic<size_t>& finished = finished_splits_[piece / splits]; ++finished == splits) {
      finished = 0;
      write_output(task, partials_.row_data(piece / splits * splits), splits);
    }
  }

  void attend(const Task& task, Range pages, Partial partial, std::byte* queries) const {
    const Product& product = *c_.multiplier.method_for(cache_.format(), task.queries()).product;
    for (size_t query = 0; query < task.queries(); ++query) {
      c_.kernels.prepare[static_cast<size_t>(product.form)](query_of(op_.queries, task, query), op_.head_dim,
                                                            cache_.key_columns(), queries + query * query_bytes_);
    }
    std::fill_n(partial.sums, task.queries() * cache_.value_rows(), 0);
    std::fill_n(partial.states, task.queries(), SoftmaxState{std::numeric_limits<float>::lowest(), 0});

    for (size_t page = pages.begin; page < pages.end; page += kBlockPages) {
      for (size_t first = 0, count = 0; first < task.queries(); first += count) {
        count = divide_up(task.queries() - first, divide_up(task.queries() - first, product.tokens));
        const Range seen = visible_pages(task.rows.begin + first / task.heads.size(),
                                         task.rows.begin + (first + count - 1) / task.heads.size());
        const Range block{std::max(page, seen.begin), std::min({page + kBlockPages, pages.end, seen.end})};
        if (block.begin < block.end) {
          attend_block(task, product, {first, first + count}, block, pages.end, queries, partial);
        }
      }
    }
  }

  // One tile of queries over one block of pages.
  void attend_block(const Task& task, const Product& product, Range tile_queries, Range pages, size_t pages_end,
                    const std::byte* queries, Partial partial) const {
    constexpr size_t kStride = kBlockKeys + kCacheLine / sizeof(float);
    alignas(kCacheLine) float scores[kMaxTileTokens * kStride];
    alignas(kCacheLine) std::byte rounded[kMaxTileTokens * kStride * 2];
    const auto multiply = product.tiles[tile_queries.size() - 1];
    const size_t tile_rows = kTilePanels * c_.kernels.lanes, step_columns = cache_.format().step_columns;
    const size_t last_row = task.rows.begin + (tile_queries.end - 1) / task.heads.size();
    const Range keys{pages.begin * kPageTokens, std::min(pages.end * kPageTokens, visible_keys(last_row).end)};
    const auto keys_of = [&](size_t page) { return cache_.keys(task.sequence->sequence, page, task.kv_head); };
    const auto values_of = [&](size_t page) { return cache_.values(task.sequence->sequence, page, task.kv_head); };
    // The first tile of queries reads from memory. It fetches the block's values while it multiplies its keys, and then
    // the next block's keys.
    Upcoming upcoming{.is_in_memory = tile_queries.begin == 0, .block_pages = pages.size()};
    for (size_t i = 0; i < kBlockPages; ++i) upcoming.matrices[i] = values_of(std::min(pages.begin + i, pages.end - 1));
    Tile tile{.format = &cache_.format(),
              .panel_stride = cache_.key_panel_bytes(),
              .steps = cache_.key_columns() / step_columns,
              .activations = queries + tile_queries.begin * query_bytes_,
              .token_stride = query_bytes_,
              .sums_stride = kStride};
    for (size_t index = 0; index < pages.size(); ++index) {
      const std::byte* matrix = tile.weights = keys_of(pages.begin + index);
      for (size_t key = index * kPageTokens; key < std::min((index + 1) * kPageTokens, keys.size()); key += tile_rows) {
        tile.sums = scores + key;
        tile.ahead = upcoming.beside(tile, matrix, index, cache_.key_bytes());
        multiply(tile);
        tile.weights += kTilePanels * tile.panel_stride;
      }
    }

    const size_t count = round_up(keys.size(), kMaxLanes);
    const bool rounds = product.form == Form::bf16;
    for (size_t i = 0; i < tile_queries.size(); ++i) {
      const size_t query = tile_queries.begin + i;
      const Range visible = visible_keys(task.rows.begin + query / task.heads.size());
      const auto in_block = [&](size_t key) { return std::clamp(key, keys.begin, keys.end) - keys.begin; };
      float *weights = scores + i * kStride, *sums = partial.sums + query * cache_.value_rows();
      const float correction = c_.kernels.fold_scores(weights, count, {in_block(visible.begin), in_block(visible.end)},
                                                      op_.scale, partial.states[query]);
      if (correction != 1) c_.kernels.scale(sums, correction, cache_.value_rows(), false, sums);
      if (rounds) c_.kernels.prepare[static_cast<size_t>(Form::bf16)](weights, count, count, rounded + i * kStride * 2);
    }

    const std::byte* weights = rounds ? rounded : reinterpret_cast<const std::byte*>(scores);
    for (size_t i = 0; i < kBlockPages; ++i) upcoming.matrices[i] = keys_of(std::min(pages.end + i, pages_end - 1));
    tile.panel_stride = cache_.value_panel_bytes(), tile.token_stride = prepared_bytes(product.form, kStride);
    tile.sums_stride = cache_.value_rows(), tile.accumulate = true;
    for (size_t index = 0; index < pages.size(); ++index) {
      const std::byte* matrix = tile.weights = values_of(pages.begin + index);
      tile.steps = std::min(kPageTokens, count - index * kPageTokens) / step_columns;
      tile.activations = weights + prepared_bytes(product.form, index * kPageTokens);
      for (size_t row = 0; row < cache_.value_rows(); row += tile_rows) {
        tile.sums = partial.sums + tile_queries.begin * cache_.value_rows() + row;
        tile.ahead = upcoming.beside(tile, matrix, index, cache_.value_bytes());
        multiply(tile);
        tile.weights += kTilePanels * tile.panel_stride;
      }
    }
  }

  // Joins `count` consecutive partials.
  void write_output(const Task& task, std::byte* partials, size_t count) const {
    const auto partial = [&](size_t i) { return partial_at(partials + i * partial_bytes()); };
    for (size_t query = 0; query < task.queries(); ++query) {
      float largest = partial(0).states[query].largest, total = 0;
      for (size_t i = 1; i < count; ++i) largest = std::max(largest, partial(i).states[query].largest);
      const auto weight = [&](size_t i) {
        return count == 1 ? 1 : std::exp(partial(i).states[query].largest - largest);
      };
      for (size_t i = 0; i < count; ++i) total += weight(i) * partial(i).states[query].total;
      for (size_t i = 0; i < count; ++i) {
        c_.kernels.scale(partial(i).sums + query * cache_.value_rows(), weight(i) / total, op_.head_dim, i != 0,
                         query_of(op_.out, task, query));
      }
    }
  }

  const Compilation& c_;
  op::Attention op_;
  size_t heads_, kv_heads_, block_tokens_;
  HeadCache cache_;
  size_t query_bytes_;  // Of a prepared query, padded so that a tile's are in different cache sets.
  Buffer& partials_;    // One for each piece, when the keys are split.
  std::vector<std::atomic<size_t>> finished_splits_;
};

}  // namespace

void compile(Compilation& c, const op::Attention& attention) {
  const auto layer = std::make_shared<AttentionLayer>(c, attention);
  Buffer *keys = c[attention.keys], *values = c[attention.values];
  c.schedule.add_row_task(Rows::tokens, {keys, values}, [layer](size_t row, const Worker& worker) {
    layer->store_row_of_long_sequence(row, worker);
  });
  c.schedule.add_pool_task(Rows::tokens, {c[attention.queries], keys, values, c[attention.out], layer->partials()},
                           [layer](const Worker& worker) { layer->run(worker); });
}

}  // namespace yoke::cpu

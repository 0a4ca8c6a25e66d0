// The operations that carry something from one token to the next.
#include "backends/cuda/compilation.h"
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/recurrence.h"

namespace yoke::cuda {
namespace {

// What follows an attention, if the kernel that joins the parts of short sequences can do it too.
struct Sequel {
  const op::Norm* norm;
  const op::Gate* gate;
};

std::optional<Sequel> sequel_of(Compilation& c, const op::Attention& attention) {
  const auto* norm = c.sole_reader_after<op::Norm>(attention.out);
  const auto* gate = c.sole_reader_after<op::Gate>(norm != nullptr ? norm->out : attention.out);
  if (gate == nullptr || gate->activation != op::Activation::sigmoid || c.width(gate->gate) != c.width(gate->in) ||
      c.fuser.outlets_of(gate->out).size() != 1) {
    return std::nullopt;
  }
  const bool suits_norm = norm == nullptr || (!norm->gain && norm->scale == 1 && norm->group == kNormedHeadDim &&
                                              attention.head_dim == kNormedHeadDim);
  return suits_norm ? std::optional(Sequel{norm, gate}) : std::nullopt;
}

}  // namespace

void compile(Compilation& c, const op::Attention& attention) {
  const auto head_dim = static_cast<int>(attention.head_dim);
  const Attention shape{
      .cache = {.kv_heads = c.width(attention.keys) / head_dim, .head_dim = head_dim, .narrow = !c.options.precise},
      .heads = c.width(attention.queries) / head_dim,
      .heads_per_kv = static_cast<int>(attention.heads_per_kv),
      .head_offset = static_cast<int>(attention.head_offset),
      .window = attention.window == 0 ? INT32_MAX : static_cast<int>(std::min<size_t>(attention.window, INT32_MAX)),
      .scale = attention.scale,
  };
  const Cache::Region region =
      c.cache.reserve(attention.window == 0 ? Store::full_pages : Store::window_pages,
                      2 * kPageTokens * c.width(attention.keys) * (shape.cache.narrow ? 2 : 4));
  c.fuser.append(attention.keys, attention.values, region, shape.cache);

  const bool is_fast = attends_on_tensor_cores(attention, c.options.precise);
  const StepLimits& limits = c.options.limits;
  const size_t floats =
      attention_partials(c.queue, shape, static_cast<int>(limits.sequences), static_cast<int>(limits.tokens));
  Buffer *queries = c.operand(attention.queries, is_fast), *out = c.home(attention.out);
  Buffer* partials = is_fast ? c.schedule.new_bytes(floats * sizeof(float)) : nullptr;
  const std::optional<Sequel> sequel = is_fast ? sequel_of(c, attention) : std::nullopt;
  Buffer* gate = sequel ? c.home(sequel->gate->gate) : nullptr;
  Buffer* gated = sequel ? c.fuser.outlets_of(sequel->gate->out)[0] : nullptr;
  const auto are_all_short = [&c] { return c.batch.long_sequences().count == 0; };
  c.add(Rows::tokens, {queries, out, partials, gate, gated}, [=, &c] {
    Attention settings = shape;
    settings.queries = queries->view, settings.out = out->view, settings.cache = c.cache.pages(region, shape.cache);
    if (!is_fast) return attend_plainly(c.queue, settings, c.batch.tokens(), c.batch.count(Rows::tokens));
    if (sequel && are_all_short()) {
      settings.out = gated->view, settings.sigmoid_gate = gate->view;
      if (sequel->norm != nullptr) settings.has_norm = true, settings.norm_epsilon = sequel->norm->epsilon;
    }
    attend_in_parts(c.queue, settings, c.batch.short_sequences(), partials->data<float>());
    attend_in_tiles(c.queue, settings, c.batch.long_sequences());
  });
  if (!sequel) return;
  if (sequel->norm != nullptr) compile(c, *sequel->norm), c.done_early.insert(sequel->norm->out);
  compile(c, *sequel->gate), c.done_early.insert(sequel->gate->out);
  c.fuser.flush(are_all_short);
}

void compile(Compilation& c, const op::Convolution& convolution) {
  const int width = c.width(convolution.in), length = static_cast<int>(convolution.length);
  const Cache::Region region = c.cache.reserve(Store::states, sizeof(float) * width * (length - 1));
  Buffer *in = c.home(convolution.in), *out = c.home(convolution.out);
  const GuessLog log = c.keeper.new_log(c.part, width);
  const auto run = [=, &c](View from, View to, SequenceList sequences) {
    convolve(c.queue, {from, to, c.weights[convolution.taps], c.cache.state(region), width, length, log}, sequences);
  };
  c.add(Rows::tokens, {in, out}, [=, &c] { run(in->view, out->view, c.batch.sequences()); });
  c.keeper.add(c.part, [=](SequenceList kept) { run(log.view, {}, kept); });
}

void compile(Compilation& c, const op::DeltaRule& rule) {
  const size_t heads = c.width(rule.a);
  const DeltaRule shape{
      .log_rate = c.weights[rule.log_rate],
      .a_bias = c.weights[rule.a_bias],
      .heads = static_cast<int>(heads),
      .key_heads = static_cast<int>(divide_up(rule.head_offset + heads, rule.heads_per_key)),
      .heads_per_key = static_cast<int>(rule.heads_per_key),
      .head_offset = static_cast<int>(rule.head_offset),
      .key_dim = static_cast<int>(rule.key_dim),
      .value_dim = static_cast<int>(rule.value_dim),
      .qkv_log = c.keeper.new_log(c.part, c.width(rule.qkv)),
      .a_log = c.keeper.new_log(c.part, c.width(rule.a)),
      .b_log = c.keeper.new_log(c.part, c.width(rule.b)),
  };
  const Cache::Region region = c.cache.reserve(Store::states, heads * rule.value_dim * rule.key_dim * sizeof(float));
  const auto most_chunks = static_cast<int>(c.options.limits.tokens / kDeltaChunk + c.options.limits.sequences);
  Buffer* scratch =
      !c.options.precise && can_chunk(shape) ? c.schedule.new_bytes(chunk_scratch_bytes(shape, most_chunks)) : nullptr;
  Buffer *qkv = c.home(rule.qkv), *a = c.home(rule.a), *b = c.home(rule.b), *out = c.home(rule.out);
  c.add(Rows::tokens, {qkv, a, b, out, scratch}, [=, &c] {
    DeltaRule settings = shape;
    settings.qkv = qkv->view, settings.a = a->view, settings.b = b->view, settings.out = out->view;
    settings.state = c.cache.state(region);
    if (scratch == nullptr) return recur(c.queue, settings, c.batch.sequences());
    recur(c.queue, settings, c.batch.short_sequences());
    recur_in_chunks(c.queue, settings, c.batch.long_sequences(), c.batch.shape().delta_chunks,
                    scratch->data<std::byte>());
  });
  c.keeper.add(c.part, [=, &c](SequenceList kept) {
    DeltaRule settings = shape;
    settings.qkv = shape.qkv_log.view, settings.a = shape.a_log.view, settings.b = shape.b_log.view;
    settings.state = c.cache.state(region);
    recur(c.queue, settings, kept);
  });
}

}  // namespace yoke::cuda

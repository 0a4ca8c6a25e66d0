// The operations that work on one row at a time.
#include <algorithm>

#include "backends/cuda/compilation.h"

namespace yoke::cuda {

using Stage = RowFuser::Stage;

void compile(Compilation& c, const op::Embed& embed) {
  if (c.weights.find(embed.table) == nullptr) {
    c.weights.stack({&embed.table, 1}, codec_for(c.program[embed.table], c.options.precise));
  }
  const Weights::Placement* table = c.weights.find(embed.table);
  c.add(Rows::tokens, {c.home(embed.out)}, [&c, embed, table] {
    cuda::embed(c.queue, table->matrix, table->rows, static_cast<int>(embed.first_token), c.batch.tokens(),
                c.batch.count(Rows::tokens), c.home(embed.out)->view);
  });
}

void compile(Compilation& c, const op::Zeros& zeros) { c.fuser.begin(zeros.out, Chain::Source::zeros, nullptr); }

void compile(Compilation& c, const op::PickRows& pick) {
  c.fuser.begin(pick.out, Chain::Source::pick, c.home(pick.in));
}

void compile(Compilation& c, const op::Combine& combine) {
  c.fuser.begin(combine.out, Chain::Source::combine, c.home(combine.in), c.home(combine.routes)).period =
      c.width(combine.routes) / 2;
}

namespace {

void chain_norm(Compilation& c, const op::Norm& norm) {
  RowFuser::Draft& draft = c.fuser.apply(norm.in, Stage::first_norm, norm.out, static_cast<int>(norm.group));
  Chain::Norm& settings = draft.stage == Stage::first_norm ? draft.chain.first_norm : draft.chain.second_norm;
  settings = {true, norm.gain_first, norm.epsilon, norm.scale, c.weights[norm.gain]};
}

// For a few tokens they are one kernel, and otherwise two chains.
void compile_normed_combination(Compilation& c, const op::Norm& norm, const op::Combine& combine) {
  const NormedCombination shape{.norm = {true, norm.gain_first, norm.epsilon, norm.scale, c.weights[norm.gain]},
                                .width = c.width(combine.out),
                                .chosen = c.width(combine.routes) / 2};
  const auto is_fused = [&c, shape] { return can_combine_normed(c.queue, shape, c.batch.count(Rows::tokens)); };
  Buffer *in = c.home(norm.in), *routes = c.home(combine.routes);
  const std::vector<Buffer*> outs = c.fuser.outlets_of(combine.out);
  std::vector<Buffer*> buffers = outs;
  buffers.insert(buffers.end(), {in, routes});
  c.add(Rows::tokens, buffers, [=, &c] {
    if (!is_fused()) return;
    NormedCombination settings = shape;
    settings.in = in->view, settings.routes = routes->view;
    std::ranges::transform(outs, settings.outs, &Buffer::view);
    combine_normed(c.queue, settings, c.batch.count(Rows::tokens));
  });
  chain_norm(c, norm);
  c.fuser.flush(is_fused);
  compile(c, combine);
  c.fuser.flush(is_fused);
  c.done_early.insert(combine.out);
}

}  // namespace

void compile(Compilation& c, const op::Norm& norm) {
  const auto* combine = c.sole_reader_after<op::Combine>(norm.out);
  if (combine == nullptr || norm.group != c.program[combine->out].width) return chain_norm(c, norm);
  compile_normed_combination(c, norm, *combine);
}

void compile(Compilation& c, const op::Mix& mix) {
  std::pair own(mix.stream, mix.stream_gain), other(mix.branch, mix.branch_gain);
  if (c.fuser.is_open(mix.branch)) std::swap(own, other);
  Chain& chain = c.fuser.apply(own.first, Stage::mix, mix.out, 0, &Chain::mixed_with, c.home(other.first)).chain;
  chain.own_gain = c.weights[own.second], chain.other_gain = c.weights[other.second];
}

void compile(Compilation& c, const op::Rope& rope) {
  const Rotation& rotation = c.program[rope.rotation];
  const int pairs = static_cast<int>(rotation.frequencies.size()), head_dim = static_cast<int>(rope.head_dim);
  Buffer*& turns = c.turns[{rope.rotation, rope.head_dim}];
  if (turns == nullptr) {
    turns = c.schedule.new_rows(c.most_rows(Rows::tokens), 2 * rope.head_dim, false);
    const RotationShape shape{c.weights.keep<float>(rotation.frequencies), pairs, head_dim, rotation.amplitude,
                              rotation.adjacent};
    // It reads no value, so it may go ahead of the open chains.
    c.schedule.add(Rows::tokens, {turns}, [&c, shape, turns] {
      tabulate_rotation(c.queue, shape, c.batch.tokens(), c.batch.count(Rows::tokens), turns->view);
    });
  }
  c.fuser.apply(rope.in, Stage::rope, rope.out, head_dim, &Chain::turns, turns).chain.rotated_pairs =
      rotation.adjacent ? 0 : pairs;
}

void compile(Compilation& c, const op::ScaleByPosition& scaling) {
  Chain& chain = c.fuser.apply(scaling.in, Stage::growth, scaling.out).chain;
  chain.growth = scaling.beta, chain.growth_period = static_cast<int>(std::min<size_t>(scaling.period, INT32_MAX));
}

void compile(Compilation& c, const op::Gate& gate) {
  Chain& chain = c.fuser.apply(gate.in, Stage::gate, gate.out, 0, &Chain::gate, c.home(gate.gate)).chain;
  chain.gate_is_silu = gate.activation == op::Activation::silu, chain.gate_is_one_value = c.width(gate.gate) == 1;
}

void compile(Compilation& c, const op::SoftCap& cap) {
  Chain& chain = c.fuser.apply(cap.in, Stage::cap, cap.out).chain;
  chain.cap_scale = cap.scale, chain.cap = cap.cap;
}

void compile(Compilation& c, const op::Sample& sample) {
  const DeviceSampler& sampler =
      c.samplers.try_emplace(c.part, c.program, sample, c.options.limits, c.group, c.stream, c.home(sample.logits))
          .first->second;
  Buffer* scratch = c.schedule.new_bytes(c.most_rows(Rows::outputs) * kShortlistGroups * sizeof(uint32_t));
  c.add(Rows::outputs, {c.home(sample.logits), scratch},
        [&c, &sampler, scratch] { sampler.launch(c.batch, scratch->data<uint32_t>()); });
}

}  // namespace yoke::cuda

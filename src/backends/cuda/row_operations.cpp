// The operations that work on one row at a time.
#include "backends/cuda/compilation.h"

namespace yoke::cuda {

using Kind = Link::Kind;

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

void compile(Compilation& c, const op::Zeros& zeros) {
  c.fuser.begin({.link = {Kind::zeros}, .out = zeros.out}, c.program[zeros.out]);
}

void compile(Compilation& c, const op::Norm& norm) {
  const int group = static_cast<int>(norm.group);
  const Link link{.kind = Kind::norm, .flag = norm.gain_first, .size = group, .a = norm.epsilon, .b = norm.scale,
                  .gain = c.weights[norm.gain]};
  c.fuser.apply(norm.in, {.link = link, .out = norm.out, .span = group});
}

void compile(Compilation& c, const op::Gate& gate) {
  const Link link{Kind::gate, gate.activation == op::Activation::silu, c.width(gate.gate)};
  c.fuser.apply(gate.in, {.link = link, .view = c.home(gate.gate), .out = gate.out});
}

void compile(Compilation& c, const op::Rope& rope) {
  const Rotation& rotation = c.program[rope.rotation];
  const int pairs = static_cast<int>(rotation.frequencies.size()), head_dim = static_cast<int>(rope.head_dim);
  Buffer*& table = c.rotations[rope.rotation];
  if (table == nullptr) {
    table = c.schedule.new_bytes(c.most_rows(Rows::tokens) * pairs * 2 * sizeof(float));
    const float* frequencies = c.weights.keep<float>(rotation.frequencies);
    // It reads no value, so it may go ahead of the open chains.
    c.schedule.add(Rows::tokens, {table}, [&c, &rotation, frequencies, pairs, table] {
      tabulate_rotation(c.queue, frequencies, pairs, rotation.amplitude, c.batch.tokens(), c.batch.count(Rows::tokens),
                        table->data<float>());
    });
  }
  const Link link{Kind::rope, rotation.adjacent, head_dim, pairs};
  c.fuser.apply(rope.in, {.link = link, .table = table, .out = rope.out, .span = head_dim});
}

void compile(Compilation& c, const op::ScaleByPosition& scaling) {
  const Link link{.kind = Kind::scale_by_position,
                  .size = static_cast<int>(std::min<size_t>(scaling.period, INT32_MAX)),
                  .a = scaling.beta};
  c.fuser.apply(scaling.in, {.link = link, .out = scaling.out});
}

void compile(Compilation& c, const op::Combine& combine) {
  Buffer* routes = c.home(combine.routes);
  const Link link{.kind = Kind::combine, .size = c.width(combine.routes) / 2, .table_pitch = routes->view.pitch};
  c.fuser.begin({link, c.home(combine.in), routes, combine.out}, c.program[combine.out]);
}

void compile(Compilation& c, const op::Mix& mix) {
  std::pair own(mix.stream, mix.stream_gain), other(mix.branch, mix.branch_gain);
  if (c.fuser.can_continue(mix.branch)) std::swap(own, other);
  const Link link{.kind = Kind::mix, .gain = c.weights[own.second], .table = c.weights[other.second]};
  c.fuser.apply(own.first, {.link = link, .view = c.home(other.first), .out = mix.out});
}

void compile(Compilation& c, const op::SoftCap& cap) {
  c.fuser.apply(cap.in, {.link = {.kind = Kind::soft_cap, .a = cap.scale, .b = cap.cap}, .out = cap.out});
}

void compile(Compilation& c, const op::PickRows& pick) {
  c.fuser.begin({.link = {Kind::pick}, .view = c.home(pick.in), .out = pick.out}, c.program[pick.out]);
}

void compile(Compilation& c, const op::Sample& sample) {
  c.sampler.emplace(c.program, sample, c.options.limits, c.group, c.stream, c.home(sample.logits));
  Buffer* scratch = c.schedule.new_bytes(c.most_rows(Rows::outputs) * kShortlistGroups * sizeof(uint32_t));
  c.add(Rows::outputs, {c.home(sample.logits), scratch},
        [&c, &sampler = *c.sampler, scratch] { sampler.launch(c.batch, scratch->data<uint32_t>()); });
}

}  // namespace yoke::cuda

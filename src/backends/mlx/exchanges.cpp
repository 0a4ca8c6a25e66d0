// The operations that talk to other ranks, or to the back end's caller.
#include "backends/mlx/graph.h"

namespace yoke::mlx {

void add(Graph& g, const op::AllSum& sum) {
  Resident& resident = g.resident;
  if (resident.program.share.peers != Peers::present) return g.set(sum.out, g[sum.in]);
  const uint64_t sent_before = resident.group.bytes_sent();
  g.set(sum.out, resident.link->all_sum(sum.cargo == op::Cargo::choices ? widened(g[sum.in]) : g[sum.in]));
  if (sum.cargo == op::Cargo::expert_outputs) resident.expert_bytes_sent += resident.group.bytes_sent() - sent_before;
}

void add(Graph& g, const op::AllGather& gather) {
  if (g.resident.program.share.peers == Peers::present) {
    return g.set(gather.out, g.resident.link->all_gather(g[gather.in], gather.offsets));
  }
  if (g.width(gather.in) == 0) return add(g, op::Zeros{gather.out});
  const Arrays copies(divide_up(g.width(gather.out), g.width(gather.in)), g[gather.in]);
  g.set(gather.out, part_of(mx::concatenate(copies, 1), 1, {0, g.width(gather.out)}));
}

void add(Graph& g, const op::Send& send) {
  for (const size_t rank : send.ranks) g.resident.link->send(g[send.in], rank);
}

void add(Graph& g, const op::Receive& receive) {
  g.set(receive.out, g.resident.link->receive(g.shape_of(receive.out), g.resident.type, receive.rank));
}

void add(Graph& g, const op::ExportRows& rows) {
  if (g.rows(rows.in) == 0) return;
  g.arrays.outputs.push_back(g.arrays.exported.emplace(mx::contiguous(widened(g[rows.in]))));
}

void add(Graph& g, const op::ImportRows& rows) {
  g.set(rows.out, mx::array(g.step.rows.begin(), g.shape_of(rows.out), g.resident.type));
}

}  // namespace yoke::mlx

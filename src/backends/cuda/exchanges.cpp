// The operations that talk to other ranks, or to the back end's caller.
#include <algorithm>

#include "backends/cuda/compilation.h"

namespace yoke::cuda {
namespace {

// Schedules `work` between `in` and `out`, either of which may be null.
void add_through_host(Compilation& c, Buffer* in, Buffer* out, Exchanger::HostWork work) {
  c.add(Rows::tokens, {in, out}, [&c, in, out, work = std::move(work)] {
    c.exchanger.through_host(work, in != nullptr ? in->view : View(), out != nullptr ? out->view : View(),
                             c.batch.count(Rows::tokens));
  });
}

// Every member puts its `in` at column `first` of a row of zeros, and `out` is the sum. `work` gives the same.
void add_sum(Compilation& c, Value in_value, size_t first, Value out_value, bool exact, Exchanger::HostWork work) {
  Buffer *in = c.home(in_value), *out = c.home(out_value);
  const Rows kind = c.program[out_value].rows;
  Buffer* dense =
      c.exchanger.has_nccl() ? c.schedule.new_bytes(c.most_rows(kind) * work.out_width * sizeof(float)) : nullptr;
  c.add(kind, {in, out, dense}, [=, &c, work = std::move(work)] {
    const int rows = c.batch.count(kind), width = work.out_width;
    const size_t values = static_cast<size_t>(rows) * width;
    Nccl* nccl = c.exchanger.nccl_for(values);
    if (nccl == nullptr) return c.exchanger.through_host(work, in->view, out->view, rows);
    const View sum{dense->view.data, width, !exact && values > kMostSmallValues};
    place_columns(c.queue, in->view, work.in_width, sum, static_cast<int>(first), width, rows);
    nccl->all_sum(sum, values);
    place_columns(c.queue, sum, width, out->view, 0, width, rows);
  });
}

}  // namespace

void compile(Compilation& c, const op::AllSum& sum) {
  const bool exact = sum.is_exact(c.options.precise);
  const int width = c.width(sum.in);
  const auto add_up = [&c, sum, exact, width](int rows, float* values) {
    const uint64_t sent_before = c.group.bytes_sent();
    c.group.all_sum(c.program.share.team, {values, static_cast<size_t>(rows) * width},
                    exact ? SumPrecision::exact : SumPrecision::bf16_when_large);
    if (sum.cargo == op::Cargo::expert_outputs) c.expert_bytes_sent += c.group.bytes_sent() - sent_before;
  };
  add_sum(c, sum.in, 0, sum.out, exact, {width, width, add_up});
}

void compile(Compilation& c, const op::AllGather& gather) {
  const Share& share = c.program.share;
  const int own_width = c.width(gather.in), width = c.width(gather.out);
  if (share.peers != Peers::present) {
    Buffer* own = c.home(gather.in);
    if (share.peers == Peers::absent) add_through_host(c, own, own, {own_width, own_width, [](int, float*) {}});
    c.fuser.begin(gather.out, Chain::Source::repeat, own).period = own_width;
    return;
  }
  auto join = [&c, &gather, width, own_width, offsets = gather.offsets](int rows, float* values) mutable {
    std::vector<float>& parts = c.gathered;
    parts.resize(static_cast<size_t>(rows) * width);  // [member][row][column]
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = rows * gather.offsets[i] * sizeof(float);
    std::copy_n(values, rows * own_width, parts.data() + rows * gather.offsets[c.program.share.member()]);
    c.group.all_gather(c.program.share.team, std::as_writable_bytes(std::span(parts)), offsets);
    for (size_t member = 0; member + 1 < offsets.size(); ++member) {
      const size_t first = gather.offsets[member], count = gather.offsets[member + 1] - first;
      for (size_t row = 0; std::cmp_less(row, rows); ++row) {
        std::copy_n(parts.data() + rows * first + row * count, count, values + row * width + first);
      }
    }
  };
  add_sum(c, gather.in, gather.offsets[share.member()], gather.out, true, {own_width, width, join});
}

void compile(Compilation& c, const op::Send& send) {
  const size_t width = c.width(send.in);
  auto deliver = [&c, &send, width, requests = std::vector<Group::Request>(send.ranks.size())](int rows,
                                                                                               float* values) mutable {
    const auto bytes = std::as_bytes(std::span(values, rows * width));
    for (size_t i = 0; i < requests.size(); ++i)
      requests[i] = c.group.start_send(send.ranks[i], Lane::activations, bytes);
    for (const Group::Request request : requests) c.group.wait(request);
  };
  add_through_host(c, c.home(send.in), nullptr, {c.width(send.in), 0, deliver});
}

void compile(Compilation& c, const op::Receive& receive) {
  const size_t width = c.width(receive.out);
  const auto fetch = [&c, receive, width](int rows, float* values) {
    const auto bytes = std::as_writable_bytes(std::span(values, rows * width));
    c.group.wait(c.group.start_receive(receive.rank, Lane::activations, bytes));
  };
  add_through_host(c, nullptr, c.home(receive.out), {0, c.width(receive.out), fetch});
}

void compile(Compilation& c, const op::ExportRows& exported) {
  Buffer* in = c.home(exported.in);
  const Rows kind = c.program[exported.in].rows;
  const int width = c.width(exported.in);
  const View host = c.exported_rows[c.part].reserve(c.most_rows(kind), width, kind);
  c.add(kind, {in}, [=, &c] { place_columns(c.queue, in->view, width, host, 0, width, c.batch.count(kind)); });
}

void compile(Compilation& c, const op::ImportRows& imported) {
  Buffer* out = c.home(imported.out);
  const int width = c.width(imported.out);
  const View host = c.imported_rows.reserve(c.most_rows(Rows::tokens), width, Rows::tokens);
  c.add(Rows::tokens, {out},
        [=, &c] { place_columns(c.queue, host, width, out->view, 0, width, c.batch.count(Rows::tokens)); });
}

}  // namespace yoke::cuda

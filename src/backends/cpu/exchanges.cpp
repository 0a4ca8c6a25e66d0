// The operations that talk to other ranks, or to the back end's caller.
#include <algorithm>
#include <memory>

#include "backends/cpu/compilation.h"
#include "program/sampler.h"

namespace yoke::cpu {
namespace {

// All of a value's rows in the current Step.
std::span<float> whole(const Compilation& c, Value value) {
  return {c[value]->row(0), c.batch.count(c.program[value].rows) * c.program[value].width};
}

}  // namespace

void compile(Compilation& c, const op::AllSum& sum) {
  const bool exact = sum.is_exact(c.options.precise);
  c.schedule.add_exchange(c.program[sum.in].rows, {c[sum.in], c[sum.out]}, [&c, sum, exact] {
    std::ranges::copy(whole(c, sum.in), whole(c, sum.out).begin());
    c.exchanger.all_sum(whole(c, sum.out), exact ? SumPrecision::exact : SumPrecision::bf16_when_large, sum.cargo);
  });
}

void compile(Compilation& c, const op::AllGather& gather) {
  const ValueType type = c.program[gather.out];
  if (c.program.share.peers != Peers::present) {
    const size_t own_width = c.program[gather.in].width;
    return c.schedule.add_row_task(type.rows, {c[gather.in], c[gather.out]},
                                   [&c, &gather, type, own_width](size_t row, const Worker&) {
                                     for (size_t i = 0; i < type.width; ++i)
                                       c[gather.out]->row(row)[i] = c[gather.in]->row(row)[i % own_width];
                                   });
  }
  Buffer* parts = &c.schedule.new_buffer(c.most_rows(type.rows), type.width * sizeof(float));  // [member][row][column]
  std::vector<size_t> offsets(gather.offsets.size());
  c.schedule.add_exchange(type.rows, {c[gather.in], parts}, [&c, &gather, type, parts, offsets]() mutable {
    const size_t rows = c.batch.count(type.rows);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = rows * gather.offsets[i] * sizeof(float);
    std::ranges::copy(std::as_bytes(whole(c, gather.in)), parts->data + offsets[c.program.share.member()]);
    c.exchanger.all_gather({parts->data, offsets.back()}, offsets);
  });
  Buffer* out = c[gather.out];
  c.schedule.add_row_task(type.rows, {parts, out}, [&c, &gather, type, parts, out](size_t row, const Worker&) {
    for (size_t member = 0; member + 1 < gather.offsets.size(); ++member) {
      const size_t first = gather.offsets[member], width = gather.offsets[member + 1] - first;
      std::copy_n(parts->row(0) + c.batch.count(type.rows) * first + row * width, width, out->row(row) + first);
    }
  });
}

void compile(Compilation& c, const op::Send& send) {
  std::vector<Group::Request> requests(send.ranks.size());
  c.schedule.add_lone_task(Rows::tokens, {c[send.in]}, [&c, &send, requests]() mutable {
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i] = c.group.start_send(send.ranks[i], Lane::activations, std::as_bytes(whole(c, send.in)));
    }
    for (const Group::Request request : requests) c.group.wait(request);
  });
}

void compile(Compilation& c, const op::Receive& receive) {
  c.schedule.add_lone_task(Rows::tokens, {c[receive.out]}, [&c, receive] {
    c.group.wait(c.group.start_receive(receive.rank, Lane::activations, std::as_writable_bytes(whole(c, receive.out))));
  });
}

void compile(Compilation& c, const op::ExportRows& rows) {
  c.schedule.add_lone_task(c.program[rows.in].rows, {c[rows.in]}, [&c, rows] {
    const std::span<const float> values = whole(c, rows.in);
    c.batch.result->rows.insert(c.batch.result->rows.end(), values.begin(), values.end());
  });
}

void compile(Compilation& c, const op::ImportRows& rows) {
  c.schedule.add_lone_task(Rows::tokens, {c[rows.out]},
                           [&c, rows] { std::ranges::copy(c.batch.step->rows, c[rows.out]->row(0)); });
}

void compile(Compilation& c, const op::Sample& sample) {
  const auto sampler = std::make_shared<Sampler>(c.group, c.program.share, sample.offsets, c.options.limits);
  c.schedule.add_lone_task(Rows::outputs, {c[sample.logits]}, [&c, sampler, logits = sample.logits] {
    c.exchanger.finish();
    sampler->run(*c.batch.step, whole(c, logits), *c.batch.result);
  });
}

}  // namespace yoke::cpu

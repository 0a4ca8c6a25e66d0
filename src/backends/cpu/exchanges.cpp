// The operations that talk to other ranks.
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
  const auto precision = c.options.precise ? SumPrecision::exact : SumPrecision::bf16_when_large;
  c.schedule.add_lone_task(c.program[sum.in].rows, {c[sum.in], c[sum.out]}, [&c, sum, precision] {
    std::ranges::copy(whole(c, sum.in), whole(c, sum.out).begin());
    c.group.all_sum(c.program.share.team, whole(c, sum.out), precision);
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

void compile(Compilation& c, const op::Sample& sample) {
  const auto sampler = std::make_shared<Sampler>(c.group, c.program.share, sample.offsets, c.options.limits);
  c.schedule.add_lone_task(Rows::outputs, {c[sample.logits]}, [&c, sampler, logits = sample.logits] {
    sampler->run(*c.batch.step, whole(c, logits), *c.batch.result);
  });
}

}  // namespace yoke::cpu

#pragma once

#include <memory>
#include <vector>

#include "backends/mlx/arrays.h"
#include "comm/group.h"

namespace yoke::mlx {

// Carries values between ranks. Exchanges happen in the order of the calls, whether or not their results are used.
class Link {
 public:
  virtual ~Link() = default;

  // The sum over the team.
  virtual mx::array all_sum(const mx::array& in) = 0;
  virtual void send(const mx::array& in, size_t rank) = 0;
  virtual mx::array receive(const mx::Shape& shape, mx::Dtype type, size_t rank) = 0;

  // Ends a Step: evaluates `outputs` and the exchanges that are still to happen.
  virtual void evaluate(std::vector<mx::array> outputs) = 0;
};

// See MlxLink. Joining the ring waits for every rank of the group.
std::unique_ptr<Link> join_ring(Group& group);
std::unique_ptr<Link> make_group_link(Group& group, Range team, SumPrecision precision);

}  // namespace yoke::mlx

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

  // Whether an exchange is a node of the graph. If not, the call itself evaluates its input and waits for the peers.
  virtual bool is_lazy() const = 0;

  // The sum over the team. FP32 values are never rounded on the way.
  virtual mx::array all_sum(const mx::array& in) = 0;
  // Joins the team's parts of each row. Member i holds the columns offsets[i] to offsets[i + 1], which may be none.
  virtual mx::array all_gather(const mx::array& in, const std::vector<size_t>& offsets) = 0;
  virtual void send(const mx::array& in, size_t rank) = 0;
  virtual mx::array receive(const mx::Shape& shape, mx::Dtype type, size_t rank) = 0;

  // Ends a Step: starts to evaluate `outputs` and the exchanges that are still to happen, and gives what to wait on for
  // those exchanges. The next Step may be built and started before that wait.
  virtual std::vector<mx::array> start(std::vector<mx::array> outputs) = 0;
  // For arrays that have been started. A lost peer is a PeerError.
  virtual void wait(std::vector<mx::array> started) = 0;
};

// See MlxLink. The first is over the ring or jaccl, whichever link_setup.h has opened.
std::unique_ptr<Link> make_ring_link();
std::unique_ptr<Link> make_group_link(Group& group, Range team, SumPrecision precision);

}  // namespace yoke::mlx

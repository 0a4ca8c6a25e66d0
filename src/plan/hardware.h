// What the planner knows of nodes and links. A --cluster file or measurements fill it in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weight_format.h"
#include "plan/limits.h"

namespace yoke {

// A kernel's measured rate at some numbers of tokens in a Step. A product does 2 FLOPs for each weight and token,
// attention 4 for each query column and key seen, and the delta rule 6 for each value of its state and token.
struct RateCurve {
  struct Point {
    double tokens = 0, flops_per_s = 0;

    void fields(auto& visit) { visit(tokens, flops_per_s); }
  };
  std::vector<Point> points;  // By rising tokens. None if the kernel was not measured.

  void fields(auto& visit) { visit(points); }

  // A kernel's time is taken to be linear in the tokens between points, and its rate to be constant outside them.
  double flops_per_s(double tokens) const;
};

struct ProductSpeed {
  WeightFormat format;
  RateCurve curve;

  void fields(auto& visit) { visit(format.code, format.bits, format.group, format.scale, curve); }
};

// Sustained rates. The first two are enough; they stand in for any other that is left out.
struct NodeSpeed {
  double read_bytes_per_s = 0, matmul_flops_per_s = 0;
  // A curve covers its kernel's reading too. A format without one takes that of another with the same codes.
  std::vector<ProductSpeed> products;
  RateCurve experts;  // By the tokens of one expert, with their sorting and gathering. Otherwise that of their format.
  RateCurve attention, recurrence;     // Without reading the cache or the state.
  double attention_flops_per_s = 0;    // For a node without that curve.
  double row_bytes_per_s = 0;          // Of the FP32 inputs and outputs of norms, gates and the like.
  double sum_bytes_per_s = 0;          // Of the FP32 values of an all-sum: rounding, adding and copying them.
  double operation_s = 0, step_s = 0;  // Fixed costs: of each operation of a Program but its exchanges, and of a Step.

  void fields(auto& visit) {
    visit(read_bytes_per_s, matmul_flops_per_s, products, experts, attention, recurrence, attention_flops_per_s,
          row_bytes_per_s, sum_bytes_per_s, operation_s, step_s);
  }

  // Null if the format was not measured.
  const RateCurve* product_curve(WeightFormat format) const;
};

struct NodeModel {
  std::string name;     // For messages. May be empty.
  MemoryBudget memory;  // All of it may be planned with: any reserve is already taken off.
  NodeSpeed speed;      // While it works alone.
  // Nodes that name the same bus slow each other: one that works at the same time as another has its crowded speed.
  std::string bus;
  std::optional<NodeSpeed> crowded_speed;
  // The part of the time that other work leaves it, which its speeds already allow for. Its team waits out the rest.
  double availability = 1;
  double wake_s = 0;          // What it loses in getting back to work when another stage hands over.
  std::string arithmetic;     // A team whose members differ in this shares its choice of experts, in one more exchange.
  bool halves_steps = false;  // See program/halves.h.
  bool is_required = false;   // Whether every plan must use it.
};

// Between two nodes, the same in both directions at once.
struct LinkModel {
  double collective_s = 0;  // The whole cost of a small collective, waiting and hand-offs included.
  double extra_peer_s = 0;  // What each member past the second adds to that.
  double message_s = 0;     // Of a small message one way.
  double cable_bytes_per_s = 0;
  size_t cables = 1;
  // Whether a node's traffic to all of its peers shares these cables, as behind a switch. In a mesh it does not.
  bool is_switched = false;
  double burst_bytes = 0;  // What a shaped link saves up while it is idle, and then passes at once.

  double bytes_per_s() const { return cable_bytes_per_s * static_cast<double>(cables); }
};

struct Hardware {
  struct Pair {
    size_t one, other;
    LinkModel link;
  };
  std::vector<NodeModel> nodes;
  LinkModel link;                    // Between any two nodes,
  std::vector<Pair> pairs;           // except these.
  bool allows_mixed_layouts = true;  // Several stages of several ranks, which MLX's collectives cannot run.

  const LinkModel& link_between(size_t one, size_t other) const;
  // Such as "node 1 (studio-b)".
  std::string label(size_t node) const;
};

}  // namespace yoke

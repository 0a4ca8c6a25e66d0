// What a head and a `yoke node` say to each other inside TLS, before there is a rank.
//
// Each first sends a greeting, "yoke control PROTOCOL RELEASE", whose form is the same in every version. Then:
//
//   head: AskIntroduction   node: Introduction
//   head: Padding           node: Accepted, so that the head can time the link
//   head: AskNeighbours     node: Neighbours
//   head: PassOn            node: Accepted, and from then on the socket, without this TLS, leads to the other node
//   head: Claim             node: Claimed, and from then on the channel leads to a rank; see cluster/messages.h
//
// To any of them the node may answer with a Refusal.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "cluster/channel.h"
#include "cluster/network/discovery.h"
#include "cluster/node_description.h"

namespace yoke {

struct AskIntroduction {
  std::string device;  // Heeded by a node whose owner left the choice open.

  void fields(auto& visit) { visit(device); }
};

struct Padding {
  std::string bytes;

  void fields(auto& visit) { visit(bytes); }
};

struct AskNeighbours {
  void fields(auto& /*visit*/) {}
};

struct PassOn {
  Endpoint node;

  void fields(auto& visit) { visit(node); }
};

struct Claim {
  std::string head;  // Its machine's name.
  // Random. A Claim with the ticket of the one being served takes over its rank, as after the loss of a cable.
  std::string ticket;
  std::string node_id;  // Unless this is empty, any other node refuses.
  double deadline_s = 0;

  void fields(auto& visit) { visit(head, ticket, node_id, deadline_s); }
};

struct Introduction {
  std::string id;  // Of this run of the node, through whichever address.
  NodeDescription description;
  std::vector<Endpoint> endpoints;  // Where it listens, in order.
  std::string busy_with;            // The head that it serves, if any.

  void fields(auto& visit) { visit(id, description, endpoints, busy_with); }
};

struct Neighbours {
  std::vector<Sighting> nodes;

  void fields(auto& visit) { visit(nodes); }
};

struct Accepted {
  void fields(auto& /*visit*/) {}
};

struct Claimed {
  std::string id;  // These two are as in an Introduction.
  std::vector<Endpoint> endpoints;
  bool is_taken_over = false;  // Or else the rank is new.

  void fields(auto& visit) { visit(id, endpoints, is_taken_over); }
};

struct Refusal {
  std::string reason;
  bool is_unreachable = false;  // The node to pass on to, from this one.

  void fields(auto& visit) { visit(reason, is_unreachable); }
};

using NodeRequest = std::variant<AskIntroduction, Padding, AskNeighbours, PassOn, Claim>;
using NodeReply = std::variant<Introduction, Neighbours, Accepted, Refusal, Claimed>;

std::string encode(const NodeRequest& request);
std::string encode(const NodeReply& reply);
NodeRequest decode_node_request(std::string_view bytes);
NodeReply decode_node_reply(std::string_view bytes);

// Throws unless the other end speaks this version of the protocol.
void exchange_greetings(Channel& channel);

std::string describe_busy_node(std::string_view head);

}  // namespace yoke

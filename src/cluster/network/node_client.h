#pragma once

#include <memory>

#include "cluster/network/node_protocol.h"
#include "cluster/network/sockets.h"

namespace yoke {

struct NodeLease {
  std::unique_ptr<Channel> channel;  // To our rank.
  Claimed node;
};

// A head's connection to a node. Every call is bounded in time. Errors say what is wrong with the node, and leave it
// to the caller to name it.
class NodeClient {
 public:
  NodeClient(const Route& route, const ClusterKey& key, std::chrono::milliseconds time_to_connect = kTimeToConnect);
  // Gives up after `patience` in all, even on a machine whose system answers for a frozen node.
  static NodeClient within(Seconds patience, const Route& route, const ClusterKey& key);

  Introduction introduction(const std::string& device);
  std::vector<Sighting> neighbours();
  // Towards the node, from about 2.5 MB, or less on a slow link.
  double measure_bytes_per_second();
  // Makes us the node's head.
  NodeLease claim(const Claim& claim) &&;

 private:
  NodeClient() = default;
  void follow(Descriptor socket, const Route& route, const ClusterKey& key);
  void open(Descriptor socket, const ClusterKey& key);
  template <class Reply>
  Reply ask(const NodeRequest& request);

  std::unique_ptr<Channel> channel_;
};

}  // namespace yoke

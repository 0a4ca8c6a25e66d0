#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <future>
#include <list>
#include <optional>

#include "cluster/network/hosted_rank.h"
#include "cluster/network/node_protocol.h"

namespace yoke {

struct NodeOptions {
  Endpoint endpoint{"0.0.0.0"};
  ClusterKey key;
  Resources resources;
  WeightStore store;
  std::filesystem::path rank_program;
  bool serves_once = false;
  int lifeline = -1;  // A descriptor whose end is the node's, or -1.
};

// `yoke node`: runs a rank for one head after another. Each connection has a thread, so none holds up another.
class NodeServer {
 public:
  // Listens from here on.
  explicit NodeServer(NodeOptions options);
  NodeServer(const NodeServer&) = delete;
  NodeServer& operator=(const NodeServer&) = delete;
  ~NodeServer();

  const Endpoint& endpoint() const { return endpoint_; }
  // Returns when the lifeline ends or, if it serves once, the head is done. The outcome is that of the last rank.
  RankOutcome run();

 private:
  struct Connection {
    Descriptor socket;
    std::atomic<bool> has_key = false;
    std::future<void> serving;
  };

  void admit(Descriptor socket);
  void serve(Connection& connection);
  void answer_requests(Channel& channel, const std::string& address);
  Introduction introduce(const std::string& device);
  void pass_on(Channel& channel, const Endpoint& node) const;
  void serve_head(Channel& channel, const Claim& claim, const std::string& address);
  void await_idleness(std::unique_lock<std::mutex>& lock);
  void close_connections();

  NodeOptions options_;
  Descriptor listener_;
  Endpoint endpoint_;
  std::string id_;
  std::optional<DiscoveryResponder> responder_;

  std::mutex mutex_;
  std::condition_variable released_;
  std::shared_ptr<HostedRank> rank_;  // Null unless we serve a head.
  std::string head_, ticket_;
  RankOutcome outcome_;
  std::atomic<bool> is_done_ = false;

  std::list<Connection> connections_;  // Oldest first.
};

}  // namespace yoke

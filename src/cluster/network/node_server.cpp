#include "cluster/network/node_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "cluster/messages.h"
#include "cluster/network/node_client.h"
#include "cluster/network/tls.h"

namespace yoke {
namespace {

constexpr size_t kMostStrangers = 64;
// A head that surveys many routes leaves each idle while it times the others.
constexpr std::chrono::seconds kTimeBetweenRequests{60};

void reply(Channel& channel, const NodeReply& message) { channel.send(encode(message), kSilenceLimit); }

// A node that listens on a loopback is for the heads of its own machine.
Neighbours find_neighbours(const ClusterKey& key) {
  Neighbours neighbours{discover_nodes(key, kSecondsToDiscover)};
  std::erase_if(neighbours.nodes, [](const Sighting& node) { return node.endpoint.is_loopback(); });
  return neighbours;
}

bool has_ended(int descriptor) {
  std::array<char, 4096> ignored{};
  return read(descriptor, ignored.data(), ignored.size()) <= 0;
}

}  // namespace

NodeServer::NodeServer(NodeOptions options)
    : options_(std::move(options)),
      listener_(listen_on(options_.endpoint)),
      endpoint_(own_end(listener_)),
      id_(random_hexadecimal(8)) {
  if (options_.serves_once) return;  // Whoever started it knows where it is.
  try {
    responder_.emplace(Sighting{id_, endpoint_}, options_.key);
  } catch (const Error& error) {
    log("--discover will not find this node: {}", error.what());
  }
}

NodeServer::~NodeServer() { close_connections(); }

void NodeServer::close_connections() {
  for (const Connection& connection : connections_) shutdown(connection.socket.number(), SHUT_RDWR);
  for (const Connection& connection : connections_) connection.serving.wait();
  connections_.clear();
}

RankOutcome NodeServer::run() {
  constexpr int kTickMilliseconds = 100;
  bool has_lifeline = true;
  // Having served, a node may still be another's only way to the head.
  while (has_lifeline && !(is_done_ && std::ranges::none_of(connections_, &Connection::has_key))) {
    std::array<pollfd, 3> sources = {{{listener_.number(), POLLIN},
                                      {responder_ ? responder_->socket().number() : -1, POLLIN},
                                      {options_.lifeline, POLLIN}}};
    poll(sources.data(), sources.size(), connections_.empty() ? -1 : kTickMilliseconds);
    if (sources[0].revents != 0) admit(accept_from(listener_));
    if (sources[1].revents != 0) responder_->answer();
    if (sources[2].revents != 0) has_lifeline = !has_ended(options_.lifeline);
    connections_.remove_if([](const Connection& connection) {
      return connection.serving.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
  }
  close_connections();
  return outcome_;
}

void NodeServer::admit(Descriptor socket) {
  if (socket.number() < 0) return;
  // A head shakes hands in a moment, so the one that goes is one that has been stalling.
  const auto is_stranger = [](const Connection& connection) { return !connection.has_key; };
  if (std::ranges::count_if(connections_, is_stranger) >= static_cast<ptrdiff_t>(kMostStrangers)) {
    const auto oldest = std::ranges::find_if(connections_, is_stranger);
    if (oldest != connections_.end()) {
      shutdown(oldest->socket.number(), SHUT_RDWR);
      oldest->serving.wait();
      connections_.erase(oldest);
    }
  }
  Connection& connection = connections_.emplace_back();
  connection.socket = std::move(socket);
  try {
    connection.serving = std::async(std::launch::async, [this, &connection] { serve(connection); });
  } catch (const std::system_error& error) {
    connections_.pop_back();
    log("cannot take a connection: {}", error.what());
  }
}

void NodeServer::serve(Connection& connection) {
  const std::string address = other_end(connection.socket).host;
  try {
    Channel channel(secure(duplicate(connection.socket), options_.key, TlsRole::node));
    connection.has_key = true;
    exchange_greetings(channel);
    answer_requests(channel, address);
  } catch (const std::exception& error) {
    log("refused {}: {}", address, error.what());
  }
  shutdown(connection.socket.number(), SHUT_RDWR);
}

void NodeServer::answer_requests(Channel& channel, const std::string& address) {
  for (std::string bytes; channel.receive(bytes, kTimeBetweenRequests) == Channel::Status::received;) {
    try {
      const NodeRequest request = decode_node_request(bytes);
      if (const auto* claim = std::get_if<Claim>(&request)) return serve_head(channel, *claim, address);
      if (const auto* passing = std::get_if<PassOn>(&request)) return pass_on(channel, passing->node);
      if (const auto* asking = std::get_if<AskIntroduction>(&request)) {
        reply(channel, introduce(asking->device));
      } else if (std::holds_alternative<AskNeighbours>(request)) {
        reply(channel, find_neighbours(options_.key));
      } else {
        reply(channel, Accepted());
      }
    } catch (const Error& error) {
      reply(channel, Refusal{error.what(), dynamic_cast<const Unreachable*>(&error) != nullptr});
      throw;
    }
  }
}

// A head that has just finished or died may still have a rank here, and much memory takes a while to free.
void NodeServer::await_idleness(std::unique_lock<std::mutex>& lock) {
  const auto is_idle = [this] { return rank_ == nullptr; };
  constexpr std::chrono::milliseconds kTimeToNotice{500};
  if (!released_.wait_for(lock, kTimeToNotice, is_idle) && rank_->has_head_left()) {
    released_.wait_for(lock, kSilenceLimit - kTimeToLeave, is_idle);
  }
}

Introduction NodeServer::introduce(const std::string& device) {
  Resources resources = options_.resources;
  if (resources.device == "auto") resources.device = device;
  std::unique_lock lock(mutex_);
  await_idleness(lock);
  return {id_, describe_this_machine(resources), reachable_endpoints(endpoint_), head_};
}

void NodeServer::pass_on(Channel& channel, const Endpoint& node) const {
  Descriptor onward;
  try {
    onward = connect_to(node, kTimeToConnect);
    if (other_end(onward).is_loopback()) fail("it is on the loopback");
    const NodeClient proof({node}, options_.key);  // This is a way to the cluster's nodes, and to nothing else.
  } catch (const Error& error) {
    fail<Unreachable>("cannot pass on to {}: {}", format_endpoint(node), error.what());
  }
  reply(channel, Accepted());
  join_sockets(channel.socket(), onward, kTimeBetweenRequests);
}

void NodeServer::serve_head(Channel& channel, const Claim& claim, const std::string& address) {
  if (!claim.node_id.empty() && claim.node_id != id_) fail("it is another node, or has been started again");
  if (!(claim.deadline_s > 0 && claim.deadline_s < 1e6)) fail("a control message is malformed");
  const std::string head = fmt::format("{} ({})", claim.head, address);
  std::vector<Endpoint> endpoints = reachable_endpoints(endpoint_);
  std::unique_lock lock(mutex_);
  const bool takes_over = rank_ && !claim.ticket.empty() && claim.ticket == ticket_ && rank_->pass_to(channel);
  if (!takes_over) {
    await_idleness(lock);
    if (rank_) throw Error(describe_busy_node(head_));
    if (is_done_) fail("it has served its one head");
    ticket_ = claim.ticket;
    rank_ = std::make_shared<HostedRank>(channel, options_.rank_program, options_.store, Seconds(claim.deadline_s));
  }
  head_ = head;
  const std::shared_ptr<HostedRank> rank = rank_;
  lock.unlock();

  if (!options_.serves_once) log("serving the head on {}{}", head, takes_over ? " over a new connection" : "");
  reply(channel, Claimed{id_, std::move(endpoints), takes_over});
  std::optional<RankOutcome> outcome = rank->serve(channel);
  if (!outcome) return;
  if (!options_.serves_once) {
    log("done with the head on {}{}", head, outcome->status == 0 ? "" : ": " + outcome->problem);
  }

  lock.lock();
  rank_.reset();
  head_.clear();
  outcome_ = *std::move(outcome);
  // A head claims without a ticket to measure the nodes, and may then come back to run its model.
  is_done_ = options_.serves_once && (!ticket_.empty() || outcome_.status != 0);
  released_.notify_all();
}

}  // namespace yoke

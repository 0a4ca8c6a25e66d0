#include "cluster/network/node_client.h"

#include <sys/socket.h>

#include <future>

#include "base/clock.h"
#include "cluster/messages.h"
#include "cluster/network/tls.h"

namespace yoke {

template <class Reply>
Reply NodeClient::ask(const NodeRequest& request) {
  std::string bytes;
  if (!channel_->send(encode(request), kSilenceLimit) ||
      channel_->receive(bytes, kSilenceLimit) != Channel::Status::received) {
    fail("it stopped answering");
  }
  NodeReply reply = decode_node_reply(bytes);
  if (const auto* refusal = std::get_if<Refusal>(&reply)) {
    if (refusal->is_unreachable) throw Unreachable(refusal->reason);
    throw Error(refusal->reason);
  }
  if (!std::holds_alternative<Reply>(reply)) fail("it answered out of order");
  return std::get<Reply>(std::move(reply));
}

NodeClient::NodeClient(const Route& route, const ClusterKey& key, std::chrono::milliseconds time_to_connect) {
  follow(connect_to(route.front(), time_to_connect), route, key);
}

NodeClient NodeClient::within(Seconds patience, const Route& route, const ClusterKey& key) {
  const auto end = Clock::now() + patience;
  const Descriptor socket = connect_to(route.front(), std::chrono::ceil<std::chrono::milliseconds>(patience));
  NodeClient client;
  std::future<void> following = std::async(std::launch::async, [&] { client.follow(duplicate(socket), route, key); });
  if (following.wait_until(end) != std::future_status::ready) {
    shutdown(socket.number(), SHUT_RDWR);
    fail("it did not answer in {:g} s", patience.count());
  }
  following.get();
  return client;
}

void NodeClient::follow(Descriptor socket, const Route& route, const ClusterKey& key) {
  open(std::move(socket), key);
  for (size_t hop = 1; hop < route.size(); ++hop) {
    ask<Accepted>(PassOn{route[hop]});
    open(duplicate(channel_->socket()), key);
  }
}

void NodeClient::open(Descriptor socket, const ClusterKey& key) {
  channel_ = std::make_unique<Channel>(secure(std::move(socket), key, TlsRole::head));
  exchange_greetings(*channel_);
}

Introduction NodeClient::introduction(const std::string& device) { return ask<Introduction>(AskIntroduction{device}); }

std::vector<Sighting> NodeClient::neighbours() { return ask<Neighbours>(AskNeighbours()).nodes; }

double NodeClient::measure_bytes_per_second() {
  // The shorter messages open TCP's window, and use up whatever burst a shaped link allows. The last takes 8 ms at
  // 1 Gbit/s, which sets that well apart from the rates at which TLS is the limit.
  constexpr double kLongEnoughSeconds = 0.03;
  constexpr size_t kLongest = 1 << 20;
  for (size_t bytes = kLongest / 16;; bytes *= 4) {
    const NodeRequest padding = Padding{std::string(bytes, '\0')};
    const auto time = [&] {
      const Clock::time_point start = Clock::now();
      ask<Accepted>(padding);
      return seconds_since(start);
    };
    double seconds = time();
    if (seconds > kLongEnoughSeconds || bytes == kLongest) seconds = std::min(seconds, time());  // Was a machine busy?
    if (seconds > kLongEnoughSeconds || bytes == kLongest) return static_cast<double>(bytes) / seconds;
  }
}

NodeLease NodeClient::claim(const Claim& claim) && {
  Claimed node = ask<Claimed>(claim);
  return {std::move(channel_), std::move(node)};
}

}  // namespace yoke

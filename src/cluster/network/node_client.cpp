#include "cluster/network/node_client.h"

#include "base/clock.h"
#include "base/platform.h"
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
  open(connect_to(route.front(), time_to_connect), key);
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

std::unique_ptr<Channel> NodeClient::claim() && {
  ask<Accepted>(Claim{host_name()});
  return std::move(channel_);
}

}  // namespace yoke

#include "cluster/network/node_protocol.h"

#include <sstream>

#include "base/version.h"
#include "base/wire.h"
#include "cluster/messages.h"

namespace yoke {

std::string encode(const NodeRequest& request) { return wire::encode(kControlProtocolVersion, request); }
std::string encode(const NodeReply& reply) { return wire::encode(kControlProtocolVersion, reply); }

NodeRequest decode_node_request(std::string_view bytes) {
  return wire::decode<NodeRequest>(kControlProtocolVersion, bytes);
}

NodeReply decode_node_reply(std::string_view bytes) { return wire::decode<NodeReply>(kControlProtocolVersion, bytes); }

void exchange_greetings(Channel& channel) {
  constexpr std::string_view kOpening = "yoke control ";
  std::string greeting;
  channel.send(fmt::format("{}{} {}", kOpening, kControlProtocolVersion, version()), kSilenceLimit);
  if (channel.receive(greeting, kSilenceLimit) != Channel::Status::received) fail("it sent no greeting");
  uint32_t protocol = 0;
  std::string release;
  if (!greeting.starts_with(kOpening) ||
      !(std::istringstream(greeting.substr(kOpening.size(), 64)) >> protocol >> release)) {
    fail("its greeting is not yoke's");
  }
  if (protocol != kControlProtocolVersion) {
    fail("it speaks control protocol {} (yoke {}) and this machine {} (yoke {}); install one release on every machine",
         protocol, release, kControlProtocolVersion, version());
  }
}

std::string describe_busy_node(std::string_view head) {
  return fmt::format("it is busy with the head on {}; try again when that has finished", head);
}

}  // namespace yoke

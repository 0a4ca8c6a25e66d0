// A discovery datagram without its signature, which is tried as it is and then signed.
#include "cluster/network/beacon.h"

#include "base/hash.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

const ClusterKey& own_key() {
  static const ClusterKey kKey(std::string(32, 'k'), "the test");
  return kKey;
}

std::string sign(std::string_view body, const ClusterKey& key) {
  return std::string(body) + key.sign(beacon::kPurpose, body);
}

template <class Message>
std::optional<Message> receive(std::string_view body) {
  static const ClusterKey kStrangers(std::string(32, 's'), "the test");
  const std::string datagram = sign(body, own_key());
  std::string damaged = datagram;
  damaged[hash_text(body) % damaged.size()] ^= 1;
  for (const std::string& forged : {std::string(body), sign(body, kStrangers), damaged}) {
    check(!beacon::unseal<Message>(forged, own_key()), "only what the key has signed is read");
  }
  std::optional<Message> message = beacon::unseal<Message>(datagram, own_key());
  check(!message || beacon::seal(*message, own_key()) == datagram, "a message has one spelling");
  return message;
}

}  // namespace

void exercise(std::string_view input) {
  const auto query = receive<beacon::Query>(input);
  const auto answer = receive<beacon::Answer>(input);
  check(!query || !answer, "a query cannot pass for an answer");
  if (!query && !answer) fail("the datagram is ignored");
  if (!answer) return;
  const Endpoint given = parse_endpoint(format_endpoint(answer->node.endpoint));
  check(parse_endpoint(format_endpoint(given)) == given, "an endpoint that is shown can be given to --peers");
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = {beacon::seal(beacon::Query{"0123456789abcdef"}, own_key())};
  for (const char* host : {"0.0.0.0", "fe80::1%en0", "node.local"}) {
    all.push_back(beacon::seal(beacon::Answer{"0123456789abcdef", {"id", {host, kNodePort}}}, own_key()));
  }
  for (std::string& datagram : all) datagram.resize(datagram.size() - ClusterKey::kSignatureBytes);
  return all;
}

std::vector<std::string> dictionary() { return words_of("yoke? yoke! [ ] ]: :: : 127. ::ffff:127. @ /"); }

}  // namespace yoke::fuzz

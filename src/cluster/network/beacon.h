// The datagrams of discovery. They are signed with the cluster's key, and nothing is decoded before that is checked.
//
//   query:  "yoke?" version nonce                   signature
//   answer: "yoke!" version nonce id host port      signature
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/wire.h"
#include "cluster/network/discovery.h"

namespace yoke::beacon {

inline constexpr uint32_t kVersion = 1;
inline constexpr std::string_view kPurpose = "yoke discovery";

struct Query {
  static constexpr std::string_view kMark = "yoke?";
  std::string nonce;

  void fields(auto& visit) { visit(nonce); }
};

struct Answer {
  static constexpr std::string_view kMark = "yoke!";
  std::string nonce;
  Sighting node;  // At 0.0.0.0, it is wherever the answer came from.

  void fields(auto& visit) { visit(nonce, node); }
};

template <class Message>
std::string seal(const Message& message, const ClusterKey& key) {
  const std::string body = std::string(Message::kMark) + wire::encode(kVersion, message);
  return body + key.sign(kPurpose, body);
}

// Nothing for a stranger's datagram, or one of another kind or version.
template <class Message>
std::optional<Message> unseal(std::string_view datagram, const ClusterKey& key) {
  if (datagram.size() < ClusterKey::kSignatureBytes) return std::nullopt;
  const std::string_view body = datagram.substr(0, datagram.size() - ClusterKey::kSignatureBytes);
  if (!body.starts_with(Message::kMark) || !key.has_signed(kPurpose, body, datagram.substr(body.size()))) {
    return std::nullopt;
  }
  try {
    return wire::decode<Message>(kVersion, body.substr(Message::kMark.size()));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace yoke::beacon

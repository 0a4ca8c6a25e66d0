#include "cluster/messages.h"

#include "base/wire.h"

namespace yoke {

std::string encode(const HeadMessage& message) { return wire::encode(kControlProtocolVersion, message); }
std::string encode(const RankMessage& message) { return wire::encode(kControlProtocolVersion, message); }

HeadMessage decode_head_message(std::string_view bytes) {
  return wire::decode<HeadMessage>(kControlProtocolVersion, bytes);
}

RankMessage decode_rank_message(std::string_view bytes) {
  auto message = wire::decode<RankMessage>(kControlProtocolVersion, bytes);
  const auto* failure = std::get_if<Failure>(&message);
  if (failure != nullptr && static_cast<size_t>(failure->kind) >= kFaultKinds) fail("a control message is malformed");
  return message;
}

std::optional<Halt> as_halt(std::string_view bytes) {
  static const std::string kExample = encode(HeadMessage(Halt()));
  constexpr size_t kVersionAndKind = sizeof kControlProtocolVersion + 1;
  if (bytes.size() != kExample.size() || !kExample.starts_with(bytes.substr(0, kVersionAndKind))) return std::nullopt;
  return std::get<Halt>(decode_head_message(bytes));
}

}  // namespace yoke

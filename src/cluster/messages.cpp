#include "cluster/messages.h"

#include "base/wire.h"

namespace yoke {

std::string encode(const HeadMessage& message) { return wire::encode(kControlProtocolVersion, message); }
std::string encode(const RankMessage& message) { return wire::encode(kControlProtocolVersion, message); }

HeadMessage decode_head_message(std::string_view bytes) {
  return wire::decode<HeadMessage>(kControlProtocolVersion, bytes);
}

RankMessage decode_rank_message(std::string_view bytes) {
  return wire::decode<RankMessage>(kControlProtocolVersion, bytes);
}

}  // namespace yoke

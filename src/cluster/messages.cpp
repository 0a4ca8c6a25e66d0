#include "cluster/messages.h"

#include "cluster/wire.h"

namespace yoke {
namespace {

std::string encode_any(const auto& message) {
  std::string bytes;
  wire::Writer writer(bytes);
  writer(kControlProtocolVersion, message);
  return bytes;
}

template <class Message>
Message decode_any(std::string_view bytes) {
  wire::Reader reader(bytes);
  uint32_t version = 0;
  reader(version);
  if (version != kControlProtocolVersion) {
    fail("the other end speaks control protocol {} and this one {}; use the same release of yoke for both", version,
         kControlProtocolVersion);
  }
  Message message;
  reader(message);
  reader.expect_end();
  return message;
}

}  // namespace

std::string encode(const HeadMessage& message) { return encode_any(message); }
std::string encode(const RankMessage& message) { return encode_any(message); }
HeadMessage decode_head_message(std::string_view bytes) { return decode_any<HeadMessage>(bytes); }
RankMessage decode_rank_message(std::string_view bytes) { return decode_any<RankMessage>(bytes); }

}  // namespace yoke

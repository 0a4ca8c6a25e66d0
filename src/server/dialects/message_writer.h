#pragma once

#include <memory>
#include <string>

#include "server/reply_writer.h"

namespace yoke::server {

struct MessageStyle {
  std::string model_name;
  bool streams = false;
  bool omits_thinking = false;  // Then only the signature of a thinking block carries its text.
};

std::unique_ptr<ReplyWriter> make_message_writer(const MessageStyle& style);

}  // namespace yoke::server

#include "text/reply/reply_event.h"

namespace yoke {

void ParsedReply::add(const ReplyEvent& event) {
  switch (event.kind) {
    case ReplyEvent::Kind::reasoning:
      reasoning += event.text;
      break;
    case ReplyEvent::Kind::content:
      content += event.text;
      break;
    case ReplyEvent::Kind::call_begin:
      calls.push_back({.name = event.text});
      break;
    case ReplyEvent::Kind::call_arguments:
      calls.back().arguments += event.text;
      break;
    case ReplyEvent::Kind::call_end:
      calls.back().state = event.state;
      break;
  }
}

}  // namespace yoke

#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/reply_writer.h"

namespace yoke::server {

// How the client knows a tool that the model sees as a plain function.
struct DeclaredTool {
  std::string name, name_space;
  bool is_custom = false;
};

struct ResponseStyle {
  bool streams = false;
  bool summarises_reasoning = false;          // The reasoning is given as its own summary, which is what clients show.
  std::map<std::string, DeclaredTool> tools;  // By the model's names for them.
};

// `echo` has the members of the response that repeat the request.
std::unique_ptr<ReplyWriter> make_response_writer(ResponseStyle style, const Json& echo);

}  // namespace yoke::server

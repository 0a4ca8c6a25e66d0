// The HTTP server. A request passes through:
//
//   Access ─> a dialect ─> ApiRequest ─> Prompter ─> Service ─> Choice ─> the dialect's ReplyWriter ─> Delivery
#pragma once

#include <memory>
#include <string>

#include "engine/model_text.h"
#include "engine/service.h"
#include "server/access.h"
#include "server/api_request.h"

namespace yoke::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  // 0 takes a free one.
  Access access;
  Defaults defaults;
  std::string template_arguments = "{}";
  Seconds keep_alive{1};  // The longest silence in a response.
  Seconds drain_patience{30};
  size_t connection_limit = 1024;
};

class Server {
 public:
  // Listens at once, so that a port in use is found before the model is loaded, and says that it is loading.
  Server(ServerOptions options, ModelText text, const Deployment& deployment);
  ~Server();

  // Calls `on_ready` with the server's URL, and serves until SIGTERM or SIGINT. Then it lets the running requests end,
  // unless a second signal comes.
  void run(std::unique_ptr<Service> service, const std::function<void(const std::string& url)>& on_ready);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace yoke::server

#include "server/server.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <tuple>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/platform.h"
#include "server/router.h"

namespace yoke::server {
namespace {

constexpr Seconds kPatienceWithClients{4};

// While it lives, the first SIGTERM or SIGINT only ends await(), and the second has its usual effect.
class StopSignal {
 public:
  StopSignal() {
    std::tie(reader_, writer_) = open_pipe();
    if (reader_.number() < 0) fail("cannot make a pipe: {}", system_error_text());
    writer_number = writer_.number();
    handle_with([](int) {
      handle_with(SIG_DFL);
      [[maybe_unused]] const ssize_t written = ::write(writer_number, "", 1);
    });
  }
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal() { handle_with(SIG_DFL); }

  void await() const {
    char byte = 0;
    while (::read(reader_.number(), &byte, 1) < 0 && errno == EINTR) {
    }
  }

 private:
  static void handle_with(void (*handler)(int)) {
    std::signal(SIGTERM, handler);
    std::signal(SIGINT, handler);
  }

  static inline volatile std::sig_atomic_t writer_number = -1;
  Descriptor reader_, writer_;
};

// A server that other machines can reach is also reached by its machine's name.
ServerOptions with_own_names(ServerOptions options) {
  std::vector<std::string>& hosts = options.access.hosts;
  hosts.push_back(options.host);
  if (!is_loopback(options.host)) hosts.insert(hosts.end(), {host_name(), host_name() + ".local"});
  return options;
}

}  // namespace

struct Server::Parts {
  Parts(ServerOptions given, ModelText text, const Deployment& deployment)
      : options(with_own_names(std::move(given))),
        router(options, std::move(text), deployment),
        http(options.host, options.port, options.connection_limit, router) {}

  ServerOptions options;
  std::unique_ptr<Service> service;
  Router router;
  HttpServer http;
};

Server::Server(ServerOptions options, ModelText text, const Deployment& deployment)
    : parts_(std::make_unique<Parts>(std::move(options), std::move(text), deployment)) {}

Server::~Server() = default;

void Server::run(std::unique_ptr<Service> service, const std::function<void(const std::string& url)>& on_ready) {
  const ServerOptions& options = parts_->options;
  const StopSignal stop;
  parts_->service = std::move(service);
  parts_->router.open(*parts_->service);
  if (!is_loopback(options.host) && options.access.api_key.empty()) {
    log("warning: anyone who can reach {} may use the model; give --api-key", options.host);
  }
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  on_ready(fmt::format("http://{}:{}", is_ipv6 ? "[" + options.host + "]" : options.host, parts_->http.port()));

  stop.await();
  parts_->router.begin_draining();
  log("Shutting down: requests under way have {:g} s to finish", options.drain_patience.count());
  parts_->service->drain(options.drain_patience);
  if (parts_->http.close(kPatienceWithClients)) return;
  // A stalled client's thread cannot be stopped, and still uses the server. Nothing is left to save.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace yoke::server

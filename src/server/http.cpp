#include "server/http.h"

#include <httplib.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file.h"

namespace yoke::server {
namespace {

using Verdict = httplib::Server::HandlerResponse;

constexpr time_t kIdleSeconds = 10;  // Longer than the usual clients keep a connection, so that they close it first.
constexpr time_t kReadSeconds = 30;
constexpr time_t kWriteSeconds = 300;

// For the bodies of all connections together. The beginning of each is not counted, so that large requests cannot keep
// usual ones out.
constexpr size_t kMaxHeldBodyBytes = 8 * kMaxBodyBytes, kUncountedBodyBytes = 256 << 10;

// One body's part of that limit. It counts what has arrived, since a client may claim a length and send nothing.
class BodyShare {
 public:
  explicit BodyShare(std::atomic<size_t>& held_bytes) : held_bytes_(held_bytes) {}
  BodyShare(const BodyShare&) = delete;
  BodyShare& operator=(const BodyShare&) = delete;
  ~BodyShare() { release(); }

  // Returns false, and holds nothing, if there is no room.
  bool grow_to(size_t body_bytes) {
    if (body_bytes <= kUncountedBodyBytes) return true;
    const size_t more = body_bytes - kUncountedBodyBytes - bytes_;
    bytes_ += more;
    if ((held_bytes_ += more) <= kMaxHeldBodyBytes) return true;
    release();
    return false;
  }

 private:
  void release() { held_bytes_ -= std::exchange(bytes_, 0); }

  std::atomic<size_t>& held_bytes_;
  size_t bytes_ = 0;
};

// Counts things in progress, so that their end can be awaited.
class Tally {
 public:
  // Counted for as long as it lives.
  using Entry = std::shared_ptr<void>;

  // Null at the limit.
  Entry enter(size_t limit = SIZE_MAX) {
    const std::scoped_lock lock(mutex_);
    if (count_ >= limit) return nullptr;
    ++count_;
    return {this, [](Tally* tally) { tally->leave(); }};
  }

  bool await_none(Seconds patience) {
    std::unique_lock lock(mutex_);
    return emptied_.wait_for(lock, patience, [&] { return count_ == 0; });
  }

 private:
  void leave() {
    const std::scoped_lock lock(mutex_);
    if (--count_ == 0) emptied_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable emptied_;
  size_t count_ = 0;
};

// The library's own pool leaves connections waiting behind long streams.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  ThreadPerConnection(Tally& connections, size_t limit) : connections_(connections), limit_(limit) {}

  bool enqueue(std::function<void()> serve) override {
    Tally::Entry entry = connections_.enter(limit_);
    if (!entry) return false;
    try {
      std::thread([entry = std::move(entry), serve = std::move(serve)] { serve(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void shutdown() override {}

 private:
  Tally& connections_;
  size_t limit_;
};

class Listener final : public httplib::Server {
 public:
  // The library's backlog of 5 makes a burst of clients wait a second for their retransmissions.
  void widen_backlog() { ::listen(svr_sock_, SOMAXCONN); }
};

HttpRequest head_of(const httplib::Request& request) {
  HttpRequest head{request.method, request.path, request.remote_addr};
  for (const auto& [name, value] : request.headers) head.headers.emplace(lower_case(name), value);
  head.client_has_left = request.is_connection_closed;
  return head;
}

std::string reason_for(int status) {
  if (status == httplib::PayloadTooLarge_413) {
    return fmt::format("the request's body is past the limit of {} MiB", kMaxBodyBytes >> 20);
  }
  if (status == httplib::TooManyRequests_429) {
    return fmt::format("the bodies of the requests now arriving are past the limit of {} MiB in all; try again shortly",
                       kMaxHeldBodyBytes >> 20);
  }
  if (status == httplib::UnsupportedMediaType_415) return "the request's body is compressed or a form; send plain JSON";
  return fmt::format("the request could not be read as HTTP: {}", httplib::status_message(status));
}

}  // namespace

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

struct HttpServer::Parts {
  explicit Parts(HttpHandler& given) : handler(given) {}

  HttpHandler& handler;
  Tally connections, responses;
  std::atomic<size_t> held_body_bytes = 0;
  Listener listener;
  int port = 0;
  std::thread accepting;

  static void write(HttpResponse from, httplib::Response& to, Tally::Entry entry = nullptr, bool knows_chunks = true) {
    to.status = from.status;
    for (const auto& [name, value] : from.headers) to.set_header(name, value);
    if (!from.stream) return to.set_content(std::move(from.body), from.content_type);
    const auto provide = [stream = std::move(from.stream), entry = std::move(entry)](size_t, httplib::DataSink& sink) {
      // To the library, an empty piece is the end.
      if (!stream([&](std::string_view bytes) { return bytes.empty() || sink.write(bytes.data(), bytes.size()); })) {
        return false;
      }
      sink.done();
      return true;
    };
    if (knows_chunks) return to.set_chunked_content_provider(from.content_type, provide);
    to.set_content_provider(from.content_type, provide);
  }

  // Everything but a POST is answered from its head alone.
  Verdict route_head(const httplib::Request& request, httplib::Response& response) {
    HttpRequest head = head_of(request);
    std::optional<HttpResponse> early = handler.screen(head);
    if (!early && request.method != "POST") early = handler.answer(std::move(head));
    if (!early) return Verdict::Unhandled;
    write(std::move(*early), response);
    return Verdict::Handled;
  }

  // Reads the body itself, because the library holds one with curl's default content type to 8 KB.
  void route_post(const httplib::Request& request, httplib::Response& response, const httplib::ContentReader& read) {
    if (request.is_multipart_form_data()) {
      response.status = httplib::UnsupportedMediaType_415;
      return;
    }
    HttpRequest whole = head_of(request);
    BodyShare share(held_body_bytes);
    bool has_room = true;
    // A body without room is still read to its end, or its client would get a reset and not the refusal.
    const auto append = [&](const char* bytes, size_t count) {
      has_room = has_room && share.grow_to(whole.body.size() + count);
      if (has_room) whole.body.append(bytes, count);
      if (!has_room) std::string().swap(whole.body);
      return true;
    };
    if (!read(append)) {
      response.status = std::max<int>(response.status, httplib::BadRequest_400);
      return;
    }
    if (!has_room) {
      response.status = httplib::TooManyRequests_429;
      return;
    }
    const Tally::Entry entry = responses.enter();
    write(handler.answer(std::move(whole)), response, entry, request.version != "HTTP/1.0");
  }

  Verdict explain_error(const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return Verdict::Unhandled;
    // The library has no route for a POST that announces no body.
    const bool lacks_body = response.status == httplib::NotFound_404;
    write(lacks_body ? handler.answer(head_of(request))
                     : handler.refuse(head_of(request), response.status, reason_for(response.status)),
          response);
    return Verdict::Handled;
  }
};

HttpServer::HttpServer(const std::string& host, int port, size_t connection_limit, HttpHandler& handler)
    : parts_(std::make_unique<Parts>(handler)) {
  Parts& parts = *parts_;
  Listener& listener = parts.listener;
  listener.new_task_queue = [&parts, connection_limit] {
    return new ThreadPerConnection(parts.connections, connection_limit);
  };
  // The default is SO_REUSEPORT, under which a second server would silently share the port.
  listener.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  listener.set_tcp_nodelay(true)
      .set_payload_max_length(kMaxBodyBytes)
      .set_keep_alive_timeout(kIdleSeconds)
      .set_read_timeout(kReadSeconds)
      .set_write_timeout(kWriteSeconds)
      .set_pre_routing_handler(std::bind_front(&Parts::route_head, &parts))
      .set_error_handler(httplib::Server::HandlerWithResponse(std::bind_front(&Parts::explain_error, &parts)));
  for (const char* pattern : {"/:a", "/:a/:b", "/:a/:b/:c"}) {
    listener.Post(pattern, httplib::Server::HandlerWithContentReader(std::bind_front(&Parts::route_post, &parts)));
  }

  errno = 0;
  parts.port = port == 0 ? listener.bind_to_any_port(host) : listener.bind_to_port(host, port) ? port : -1;
  if (parts.port < 0) {
    fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port,
         errno == EADDRINUSE || errno == EACCES ? system_error_text() : "it is not an address of this machine");
  }
  listener.widen_backlog();
  parts.accepting = std::thread([&listener] { listener.listen_after_bind(); });
  listener.wait_until_ready();
}

HttpServer::~HttpServer() {
  while (!close(Seconds(1))) {
  }
}

int HttpServer::port() const { return parts_->port; }

bool HttpServer::close(Seconds patience) {
  if (parts_->accepting.joinable()) {
    parts_->responses.await_none(patience / 2);  // Once stopped, the library would not begin their streams.
    parts_->listener.stop();
    parts_->accepting.join();
  }
  return parts_->connections.await_none(patience / 2);
}

}  // namespace yoke::server

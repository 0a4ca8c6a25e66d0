#include "checkpoint/hub/http.h"

#include <httplib.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/ascii.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/version.h"

namespace yoke::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr double kMaxSecondsToConnect = 10;

// OpenSSL's writes to a closed connection raise SIGPIPE. This holds it back in one thread and then drops it, which
// leaves alone how the rest of the process treats the signal.
class SigpipeBlock {
 public:
  SigpipeBlock() {
    sigemptyset(&blocked_);
    sigaddset(&blocked_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &blocked_, &previous_);
  }
  SigpipeBlock(const SigpipeBlock&) = delete;
  SigpipeBlock& operator=(const SigpipeBlock&) = delete;
  ~SigpipeBlock() {
    sigset_t pending;
    int received = 0;
    if (sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1) sigwait(&blocked_, &received);
    pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t blocked_{}, previous_{};
};

// A packaged OpenSSL looks only in its own folder, and so misses the authorities that an organisation has installed.
void trust_system_certificates(httplib::Client& client) {
  const std::string file = setting({"SSL_CERT_FILE"}), folder = setting({"SSL_CERT_DIR"});
  if (!file.empty() || !folder.empty()) return client.set_ca_cert_path(file, folder);
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code ignored;
    if (std::filesystem::exists(bundle, ignored)) return client.set_ca_cert_path(bundle);
  }
}

[[noreturn]] void fail_to_connect(httplib::Error error, const Url& url, const std::optional<Url>& proxy) {
  using enum httplib::Error;
  const std::string server = url.origin() + (proxy ? " through the proxy " + proxy->origin() : "");
  switch (error) {
    case SSLLoadingCerts:
      fail("cannot load the trusted certificates; set SSL_CERT_FILE to a readable PEM file (it is '{}')",
           setting({"SSL_CERT_FILE"}));
    case SSLServerVerification:
    case SSLServerHostnameVerification:
      fail(
          "cannot trust the certificate of {}; if your network has its own authority, set SSL_CERT_FILE to its "
          "PEM file",
          server);
    case InvalidHeaders:
      fail("the hub token holds characters that no token has; check HF_TOKEN and the token file");
    default:
      fail<NetworkError>("cannot reach {} ({})", server,
                         error == Read ? "no answer" : lower_case(httplib::to_string(error)));
  }
}

// One request, to `url`. It uses open_stream(), because Get() encodes a signed query anew and sends a proxy's password
// on through the tunnel.
void exchange(const Request& request, const Url& url, const std::function<void(const Response&)>& receive) {
  const auto microseconds = [](double seconds) { return std::chrono::microseconds(std::llround(seconds * 1e6)); };
  httplib::Client client(url.origin());
  client.set_connection_timeout(microseconds(std::min(request.timeout_s, kMaxSecondsToConnect)));
  client.set_read_timeout(microseconds(request.timeout_s));
  client.set_payload_max_length(0);  // No limit: each reader has its own.
  if (url.secure) trust_system_certificates(client);

  httplib::Headers headers = {
      {"User-Agent", fmt::format("yoke/{}", version())}, {"Accept-Encoding", "identity"}, {"Connection", "close"}};
  if (request.offset > 0) headers.emplace("Range", fmt::format("bytes={}-", request.offset));
  if (!request.token.empty() && url.origin() == request.url.origin()) {
    headers.emplace("Authorization", "Bearer " + request.token);
  }

  const std::optional<Url> proxy = proxy_for(url);
  if (proxy) client.set_proxy(proxy->host, proxy->port);
  if (proxy && !proxy->credentials.empty()) {
    const size_t colon = proxy->credentials.find(':');
    const std::string user = proxy->credentials.substr(0, colon);
    const std::string password = colon == std::string::npos ? "" : proxy->credentials.substr(colon + 1);
    client.set_proxy_basic_auth(user, password);  // Used only to open a tunnel.
    if (!url.secure) headers.insert(httplib::make_basic_authentication_header(user, password, true));
  }

  auto stream = client.open_stream("GET", proxy && !url.secure ? url.origin() + url.target : url.target, {}, headers);
  if (!stream.is_valid()) fail_to_connect(stream.error, url, proxy);
  const auto header = [&](const std::string& name) { return stream.response->get_header_value(name); };
  const bool has_length = stream.response->has_header("Content-Length");
  const auto read = [&](std::span<char> buffer) -> size_t {
    const ssize_t count = stream.read(buffer.data(), buffer.size());
    // Without a stated length, closing the connection is how a body ends.
    if (count < 0 || (count == 0 && has_length && stream.has_read_error())) {
      fail<NetworkError>("the connection to {} dropped or fell silent", url.origin());
    }
    return count;
  };
  receive({url, stream.response->status, header, read});
}

bool is_redirect(int status) { return (status >= 301 && status <= 303) || status == 307 || status == 308; }

Url redirect_target(const Response& response) {
  const std::optional<Url> next = response.url.resolve(response.header("Location"));
  if (!next) fail("{} redirects to something that is not an http or https address", response.url.origin());
  if (response.url.secure && !next->secure) {
    fail("{} redirects to {}, which is not encrypted; expected https", response.url.origin(), next->origin());
  }
  return *next;
}

}  // namespace

void http_get(const Request& request, const std::function<void(const Response&)>& receive) {
  const SigpipeBlock sigpipe_block;
  Url url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    std::optional<Url> next;
    exchange(request, url, [&](const Response& response) {
      if (response.status == 408 || response.status == 429 || response.status >= 500) {
        fail<NetworkError>("{} is busy or failing (HTTP {})", url.origin(), response.status);
      }
      if (is_redirect(response.status)) {
        next = redirect_target(response);
      } else {
        receive(response);
      }
    });
    if (!next) return;
    url = *next;
  }
  fail("{} redirects more than {} times; check HF_ENDPOINT", request.url.origin(), kMaxRedirects);
}

void pause_after_failures(int failures) { std::this_thread::sleep_for(Seconds(0.125 * (1 << failures))); }

}  // namespace yoke::hub

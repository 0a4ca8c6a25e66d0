#include "cluster/network/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <cstring>
#include <mutex>

#include "base/clock.h"
#include "base/error.h"

namespace yoke {
namespace {

constexpr std::string_view kIdentity = "yoke";
constexpr std::chrono::seconds kTimeToShakeHands{10};

class TlsStream final : public Stream {
 public:
  TlsStream(Descriptor socket, const ClusterKey& key, TlsRole role)
      : Stream(std::move(socket)), secret_(key.sign("yoke control channel")), ssl_(SSL_new(context()), SSL_free) {
    BIO* bio = ssl_ ? BIO_new(socket_method()) : nullptr;
    if (bio == nullptr) fail("cannot set up TLS");
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl_.get(), bio, bio);
    SSL_set_app_data(ssl_.get(), this);
    (role == TlsRole::head ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
    // No authority is trusted, so a server that answers with a certificate fails.
    if (role == TlsRole::head) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
    shake_hands(key, role);
  }

  Transfer read(std::span<char> destination) override {
    return transfer(
        [&](size_t* count) { return SSL_read_ex(ssl_.get(), destination.data(), destination.size(), count); });
  }

  Transfer write(std::string_view bytes) override {
    return transfer([&](size_t* count) { return SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), count); });
  }

 private:
  Transfer transfer(const auto& call) {
    const std::scoped_lock lock(mutex_);
    ERR_clear_error();
    size_t count = 0;
    const int result = call(&count);
    return result == 1 ? Transfer{count} : Transfer{0, awaited(result)};
  }

  short awaited(int result) const {
    const int error = SSL_get_error(ssl_.get(), result);
    return error == SSL_ERROR_WANT_READ ? POLLIN : error == SSL_ERROR_WANT_WRITE ? POLLOUT : 0;
  }

  void shake_hands(const ClusterKey& key, TlsRole role) {
    const Clock::time_point deadline = Clock::now() + kTimeToShakeHands;
    ERR_clear_error();
    for (int result = 0; (result = SSL_do_handshake(ssl_.get())) != 1;) {
      const short events = awaited(result);
      if (events == 0) explain(ERR_GET_REASON(ERR_peek_error()), key, role);
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
      if (left <= 0 || !await(events, static_cast<int>(left))) {
        fail("it did not finish a TLS handshake in {} s", kTimeToShakeHands.count());
      }
    }
    if (SSL_session_reused(ssl_.get()) != 1) fail("it did not use the cluster's key");
  }

  [[noreturn]] static void explain(int reason, const ClusterKey& key, TlsRole role) {
    // OpenSSL's releases differ in the alert with which they answer a wrong key.
    if (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
        reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER) {
      fail("its key is not the one in {}; copy one key to every machine, or name it with --key-file", key.source());
    }
    const char* text = ERR_reason_error_string(ERR_peek_error());
    fail("it is not a yoke {} with the cluster's key ({})", role == TlsRole::head ? "node" : "head",
         text != nullptr ? text : "the connection closed");
  }

  static unsigned copy_secret(SSL* ssl, unsigned char* destination, unsigned room) {
    const std::string& secret = static_cast<TlsStream*>(SSL_get_app_data(ssl))->secret_;
    return secret.size() <= room ? secret.copy(reinterpret_cast<char*>(destination), room) : 0;
  }

  static SSL_CTX* make_context() {
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256") != 1) {
      fail("this OpenSSL lacks TLS 1.3");
    }
    SSL_CTX_clear_options(made, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_options(made, SSL_OP_IGNORE_UNEXPECTED_EOF);  // Messages carry their length, so a cut one shows.
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_client_callback(
        made, [](SSL* ssl, const char* /*hint*/, char* identity, unsigned room, unsigned char* secret, unsigned most) {
          identity[kIdentity.copy(identity, room - 1)] = '\0';
          return copy_secret(ssl, secret, most);
        });
    SSL_CTX_set_psk_server_callback(made, [](SSL* ssl, const char* identity, unsigned char* secret, unsigned most) {
      return identity != nullptr && identity == kIdentity ? copy_secret(ssl, secret, most) : 0;
    });
    return made;
  }

  static SSL_CTX* context() {
    static SSL_CTX* const kContext = make_context();
    return kContext;
  }

  static TlsStream& owner(BIO* bio) { return *static_cast<TlsStream*>(BIO_get_data(bio)); }

  static int conclude(BIO* bio, Transfer moved, size_t* count) {
    BIO_clear_retry_flags(bio);
    if (moved.awaited == POLLIN) BIO_set_retry_read(bio);
    if (moved.awaited == POLLOUT) BIO_set_retry_write(bio);
    *count = moved.bytes;
    return moved.bytes != 0 ? 1 : 0;
  }

  // OpenSSL's own sockets raise SIGPIPE, which is not ours to ignore inside someone else's program.
  static const BIO_METHOD* socket_method() {
    static const BIO_METHOD* const kMethod = [] {
      BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "yoke socket");
      BIO_meth_set_read_ex(method, [](BIO* bio, char* data, size_t size, size_t* count) {
        return conclude(bio, owner(bio).Stream::read({data, size}), count);
      });
      BIO_meth_set_write_ex(method, [](BIO* bio, const char* data, size_t size, size_t* count) {
        return conclude(bio, owner(bio).Stream::write({data, size}), count);
      });
      // The end of the stream is asked about only after a read that failed for good.
      BIO_meth_set_ctrl(method, [](BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
        return command == BIO_CTRL_FLUSH || command == BIO_CTRL_EOF ? 1L : 0L;
      });
      return method;
    }();
    return kMethod;
  }

  std::string secret_;
  std::mutex mutex_;  // Held for a record at most, and never while waiting.
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

}  // namespace

std::unique_ptr<Stream> secure(Descriptor socket, const ClusterKey& key, TlsRole role) {
  return std::make_unique<TlsStream>(std::move(socket), key, role);
}

}  // namespace yoke

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <mlx/distributed/ops.h>
#include <mlx/transforms.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "backends/mlx/link.h"
#include "base/file.h"

namespace yoke::mlx {
namespace {

namespace distributed = mx::distributed;

// A free loopback port. It stays bound, so that no other program is given it, but in a way that lets MLX bind it too.
struct ReservedPort {
  Descriptor socket{::socket(AF_INET, SOCK_STREAM, 0)};
  uint16_t number = 0;

  ReservedPort() {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    if (bind(socket.number(), generic, size) != 0 || getsockname(socket.number(), generic, &size) != 0 ||
        setsockopt(socket.number(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0) {
      fail("cannot get a port on 127.0.0.1 for MLX's ring: {}", system_error_text());
    }
    number = ntohs(address.sin_port);
  }
};

std::string gather_hostfile(Group& group, uint16_t own_port) {
  std::vector<uint16_t> ports(group.size(), own_port);
  std::vector<size_t> offsets(ports.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * sizeof own_port;
  group.all_gather({0, group.size()}, std::as_writable_bytes(std::span(ports)), offsets);
  return fmt::format(R"([["127.0.0.1:{}"]])", fmt::join(ports, R"("],["127.0.0.1:)"));
}

// MLX takes the hostfile by path, and a pipe has one without leaving a file. The text fits in the pipe's buffer.
Descriptor pipe_holding(std::string_view text) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail("cannot make a pipe for MLX's hostfile: {}", system_error_text());
  Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  if (write(writing.number(), text.data(), text.size()) != std::ssize(text)) {
    fail("cannot write MLX's hostfile: {}", system_error_text());
  }
  return reading;
}

distributed::Group open_ring(Group& group) {
  // When a peer dies the ring raises SIGPIPE and prints a line for each retry. The head reports the cause instead.
  std::signal(SIGPIPE, SIG_IGN);
  if (std::getenv("MLX_RING_VERBOSE") == nullptr) std::cerr.rdbuf(nullptr);

  const ReservedPort port;
  const Descriptor hostfile = pipe_holding(gather_hostfile(group, port.number));
  setenv("MLX_HOSTFILE", fmt::format("/dev/fd/{}", hostfile.number()).c_str(), 1);
  setenv("MLX_RANK", std::to_string(group.rank()).c_str(), 1);
  unsetenv("MLX_RING_SOURCE_IPS");
  try {
    return distributed::init(/*strict=*/true, "ring");
  } catch (const std::runtime_error& error) {
    fail<PeerError>("cannot join MLX's ring: {}", error.what());
  }
}

// MLX runs only what an output needs, in an order that follows the graph's shape, and the ranks' graphs differ: one
// with no part of a block sums zeros, which depend on nothing. So each exchange is made to depend on the one before,
// and the last is always an output.
class RingLink final : public Link {
 public:
  explicit RingLink(Group& group) : ring_(open_ring(group)) {}

  bool is_lazy() const override { return true; }

  mx::array all_sum(const mx::array& in) override { return *(last_ = distributed::all_sum(after_last(in), ring_)); }

  // MLX gathers equal parts, so narrower ones are padded.
  mx::array all_gather(const mx::array& in, const std::vector<size_t>& offsets) override {
    const size_t rows = in.shape(0), members = offsets.size() - 1;
    size_t widest = 0;
    for (size_t i = 0; i < members; ++i) widest = std::max(widest, offsets[i + 1] - offsets[i]);
    const size_t missing = widest - in.shape(1);
    const mx::array own = missing == 0     ? in
                          : in.size() == 0 ? mx::zeros(shape(rows, widest), in.dtype())
                                           : mx::pad(in, {1}, {0}, shape(missing));
    last_ = distributed::all_gather(after_last(own), ring_);  // [member * rows][widest]
    if (rows == 1 && offsets.back() == members * widest) return mx::reshape(*last_, {1, -1});
    std::vector<mx::array> parts;
    for (size_t i = 0; i < members; ++i) {
      const size_t width = offsets[i + 1] - offsets[i];
      if (width != 0) parts.push_back(mx::slice(*last_, shape(i * rows, 0), shape((i + 1) * rows, width)));
    }
    return mx::concatenate(std::move(parts), 1);
  }

  void send(const mx::array& in, size_t rank) override {
    last_ = distributed::send(after_last(in), extent(rank), ring_);
  }

  // A stage receives before any other exchange.
  mx::array receive(const mx::Shape& shape, mx::Dtype type, size_t rank) override {
    return *(last_ = distributed::recv(shape, type, extent(rank), ring_));
  }

  std::vector<mx::array> start(std::vector<mx::array> outputs) override {
    std::vector<mx::array> exchanges;
    if (last_) exchanges.push_back(*std::exchange(last_, std::nullopt));
    outputs.insert(outputs.end(), exchanges.begin(), exchanges.end());
    blaming_peers([&] { mx::async_eval(std::move(outputs)); });
    return exchanges;
  }

  void wait(std::vector<mx::array> started) override {
    blaming_peers([&] { mx::eval(std::move(started)); });
  }

 private:
  static void blaming_peers(const auto& evaluate) {
    try {
      evaluate();
    } catch (const std::runtime_error& error) {
      if (std::string_view(error.what()).starts_with("[ring]")) throw PeerError(error.what());
      throw;
    }
  }

  mx::array after_last(const mx::array& in) const { return last_ ? mx::depends({in}, {*last_})[0] : in; }

  distributed::Group ring_;
  std::optional<mx::array> last_;
};

}  // namespace

std::unique_ptr<Link> join_ring(Group& group) { return std::make_unique<RingLink>(group); }

}  // namespace yoke::mlx

#include "comm/sockets/streams.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

namespace yoke::sockets {
namespace {

constexpr const char* kClosed = "it closed the connection";
// Fewer bytes than this cost less to copy than to receive in a call of their own.
constexpr size_t kLeastDirectBytes = size_t{16} << 10;
// macOS refuses a call of 2 GiB or more.
constexpr size_t kMostCallBytes = size_t{1} << 30;

template <class Byte>
std::span<Byte> rest_of(std::span<Byte> bytes, size_t done) {
  const std::span<Byte> rest = bytes.subspan(std::min(done, bytes.size()));
  return rest.first(std::min(rest.size(), kMostCallBytes));
}

iovec to_iovec(std::span<const std::byte> bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

void advance(Inflow& flow, size_t count) {
  flow.current->moved += count;
  if (flow.current->moved != flow.current->length) return;
  flow.current->mailbox->finish(*flow.current);
  flow.current = nullptr;
}

void unpack(Inflow& flow, Mailbox& mailbox, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (flow.current == nullptr) {
      const size_t count = std::min(bytes.size(), sizeof(Heading) - flow.heading_read);
      std::copy_n(bytes.begin(), count, flow.heading.begin() + flow.heading_read);
      bytes = bytes.subspan(count);
      flow.heading_read = (flow.heading_read + count) % sizeof(Heading);
      if (flow.heading_read != 0) return;
      const auto heading = std::bit_cast<Heading>(flow.heading);
      flow.current = &mailbox.add_arrival(heading.tag, heading.length);
    }
    const Message& message = *flow.current;
    const size_t count = std::min(bytes.size(), message.length - message.moved);
    const std::span<std::byte> room = rest_of(message.destination, message.moved);
    std::copy_n(bytes.begin(), std::min(count, room.size()), room.begin());
    bytes = bytes.subspan(count);
    advance(flow, count);
  }
}

}  // namespace

const char* socket_fault() {
  switch (errno) {
    case EAGAIN:
    case EINTR:
    case EINPROGRESS:
    case ENOBUFS:
    case ENOTCONN:  // macOS's answer while it connects.
      return nullptr;
    case ECONNREFUSED:
      return "it refused the connection";
    case ECONNRESET:
    case EPIPE:
      return kClosed;
    case ETIMEDOUT:
      return "the connection timed out";
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ENETDOWN:
      return "no route leads to it";
    default:
      return "the connection failed";
  }
}

bool Outflow::write() {
  bool has_moved = false;
  while (!queue.empty() && fault == nullptr) {
    Message& message = queue.front();
    const Heading heading{message.tag, message.length};
    std::array parts = {to_iovec(std::as_bytes(std::span(&heading, 1)).subspan(heading_sent)),
                        to_iovec(rest_of(message.source, message.moved))};
    const msghdr both{.msg_iov = parts.data(), .msg_iovlen = 2};
    const ssize_t sent = sendmsg(socket.number(), &both, MSG_NOSIGNAL);
    if (sent < 0) {
      fault = socket_fault();
      break;
    }
    has_moved = true;
    const size_t of_heading = std::min<size_t>(sent, parts[0].iov_len);
    heading_sent += of_heading;
    message.moved += sent - of_heading;
    if (heading_sent < sizeof heading || message.moved < message.length) break;
    heading_sent = 0;
    message.mailbox->finish(message);
  }
  if (fault != nullptr) end(fault);
  return has_moved || fault != nullptr;
}

void Outflow::check() {
  char unexpected = 0;
  const char* reason = recv(socket.number(), &unexpected, 1, 0) < 0 ? socket_fault() : nullptr;
  end(reason != nullptr ? reason : kClosed);
}

void Outflow::end(const char* reason) {
  fault = reason;
  socket = {};
  while (!queue.empty()) queue.front().mailbox->finish(queue.front(), reason);
}

bool Inflow::read(Mailbox& mailbox, std::span<std::byte> scratch) {
  std::span<std::byte> room;
  if (current != nullptr) {
    room = rest_of(current->destination.first(std::min(current->destination.size(), current->length)), current->moved);
  }
  const bool is_direct = room.size() >= kLeastDirectBytes;
  if (!is_direct) room = scratch;

  const ssize_t count = recv(socket.number(), room.data(), room.size(), 0);
  if (count > 0) {
    is_direct ? advance(*this, count) : unpack(*this, mailbox, room.first(count));
    return true;
  }
  fault = count == 0 ? kClosed : socket_fault();
  if (fault == nullptr) return false;
  socket = {};
  if (current != nullptr) mailbox.finish(*std::exchange(current, nullptr), fault);
  return true;
}

}  // namespace yoke::sockets

// One rank of a Group, steered through its standard streams:   yoke_link_rank RANK SIZE TRANSPORT [HINT...]
//
// It prints its address, reads every rank's, and prints its links. Then it answers each command with a line of JSON.
//   sum BYTES COUNT          checks one all-sum, and times COUNT more
//   send PEER BYTES          and   receive PEER BYTES, which checks what arrives
//   listen ADDRESS           and   dial ADDRESS PORT   join two ranks by a plain socket
//   raw BYTES COUNT          is `sum` over that socket, with nothing but send, recv and a loop that adds
#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include "base/descriptors.h"
#include "base/file.h"
#include "base/hash.h"
#include "comm/group.h"

namespace yoke {
namespace {

std::string json_of(const std::vector<LinkPath>& paths) {
  std::vector<std::string> items;
  items.reserve(paths.size());
  for (const LinkPath& path : paths) {
    items.push_back(fmt::format(R"({{"transport": {:?}, "local_device": {:?}, "local_address": {:?}, )"
                                R"("remote_device": {:?}, "remote_address": {:?}, "latency_s": {}, )"
                                R"("bytes_per_s": {}, "why_unused": {:?}}})",
                                path.transport, path.local_device, path.local_address, path.remote_device,
                                path.remote_address, path.latency_s, path.bytes_per_s, path.why_unused));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string json_of(const Group& group, double seconds) {
  std::vector<std::string> links;
  for (const PeerLink& link : group.links()) {
    links.push_back(fmt::format(R"({{"peer": {}, "cables": {}, "passed_over": {}, "relays": {}}})", link.peer,
                                json_of(link.cables), json_of(link.passed_over), link.relays));
  }
  return fmt::format(R"({{"transport": {:?}, "links": [{}], "notices": {}, "seconds": {}}})", group.transport_name(),
                     fmt::join(links, ", "), group.notices(), seconds);
}

// Small whole numbers, whose sums are exact in any order.
float term(size_t rank, size_t index) { return static_cast<float>(random_bits(rank, index) % 1024); }

std::vector<float> terms(size_t rank, size_t bytes) {
  std::vector<float> values(bytes / sizeof(float));
  for (size_t index = 0; index < values.size(); ++index) values[index] = term(rank, index);
  return values;
}

class Session {
 public:
  explicit Session(Group& group) : group_(group) {}

  std::string obey(const std::string& line) {
    std::string verb, first;
    size_t second = 0;
    std::istringstream(line) >> verb >> first >> second;
    if (verb == "listen") return listen_at(first);
    if (verb == "dial") return dial(first, static_cast<uint16_t>(second));
    const size_t number = std::stoul(first);
    if (verb == "send") return send_terms(number, second);
    if (verb == "receive") return receive_terms(number, second);
    if (verb == "raw") return time_sums(number, second, [&](std::span<float> values) { raw_sum(values); });
    if (verb != "sum") fail("unknown command {:?}", line);
    return time_sums(number, second,
                     [&](std::span<float> values) { group_.all_sum({0, group_.size()}, values, SumPrecision::exact); });
  }

 private:
  std::string time_sums(size_t bytes, size_t count, auto sum) {
    std::vector<float> values = terms(group_.rank(), bytes);
    sum(values);
    for (size_t index = 0; index < values.size(); ++index) {
      for (size_t rank = 0; rank < group_.size(); ++rank) values[index] -= term(rank, index);
      if (values[index] != 0) fail("element {} of a sum is off by {}", index, values[index]);
    }
    std::vector<double> times(count);
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      sum(values);
      time = seconds_since(start);
    }
    std::ranges::sort(times);
    return fmt::format(R"({{"seconds": {}}})", times.empty() ? 0 : times[count / 2]);
  }

  std::string send_terms(size_t peer, size_t bytes) {
    const std::vector<float> values = terms(group_.rank(), bytes);
    group_.wait(group_.start_send(peer, Lane::activations, std::as_bytes(std::span(values))));
    return "{}";
  }

  std::string receive_terms(size_t peer, size_t bytes) {
    std::vector<float> values(bytes / sizeof(float));
    group_.wait(group_.start_receive(peer, Lane::activations, std::as_writable_bytes(std::span(values))));
    if (values != terms(peer, bytes)) fail("the message from rank {} was changed", peer);
    return "{}";
  }

  static Descriptor open_socket(const std::string& address, uint16_t port, auto bind_or_connect) {
    Descriptor opened(socket(AF_INET, SOCK_STREAM, 0));
    const int on = 1;
    setsockopt(opened.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    prepare_for_bulk(opened.number());  // As the Group does.
    const sockaddr_in place{AF_INET, htons(port), {inet_addr(address.c_str())}};
    if (bind_or_connect(opened.number(), reinterpret_cast<const sockaddr*>(&place), sizeof place) != 0) {
      fail("cannot use {}: {}", address, system_error_text());
    }
    return opened;
  }

  std::string listen_at(const std::string& address) {
    listener_ = open_socket(address, 0, bind);
    listen(listener_.number(), 1);
    sockaddr_in place{};
    socklen_t length = sizeof place;
    getsockname(listener_.number(), reinterpret_cast<sockaddr*>(&place), &length);
    return fmt::format(R"({{"port": {}}})", ntohs(place.sin_port));
  }

  std::string dial(const std::string& address, uint16_t port) {
    socket_ = open_socket(address, port, connect);
    return "{}";
  }

  void raw_sum(std::span<float> values) {
    if (socket_.number() < 0) socket_ = Descriptor(accept(listener_.number(), nullptr, nullptr));
    inbox_.resize(values.size());
    const auto moved = [](ssize_t length) {
      if (length == 0 || (length < 0 && errno != EAGAIN)) fail("the plain socket has closed");
      return static_cast<size_t>(std::max<ssize_t>(length, 0));
    };
    std::span<const std::byte> outgoing = std::as_bytes(values);
    std::span<std::byte> incoming = std::as_writable_bytes(std::span(inbox_));
    while (!outgoing.empty() || !incoming.empty()) {
      if (!outgoing.empty()) {
        outgoing = outgoing.subspan(moved(send(socket_.number(), outgoing.data(), outgoing.size(), MSG_DONTWAIT)));
      }
      if (!incoming.empty()) {
        incoming = incoming.subspan(moved(recv(socket_.number(), incoming.data(), incoming.size(), MSG_DONTWAIT)));
      }
    }
    for (size_t index = 0; index < values.size(); ++index) values[index] += inbox_[index];
  }

  Group& group_;
  Descriptor listener_, socket_;
  std::vector<float> inbox_;
};

void say(const std::string& json) { std::cout << json << '\n' << std::flush; }

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) fail("usage: yoke_link_rank RANK SIZE auto|shm|tcp|rdma [HINT...]");
  Group group({.rank = std::stoul(arguments[0]),
               .size = std::stoul(arguments[1]),
               .transport = parse_transport(arguments[2]),
               .deadline = Seconds(60),
               .spans_machines = true,
               .hints = {arguments.begin() + 3, arguments.end()}});
  say(fmt::format(R"({{"address": {:?}}})", group.address()));

  std::vector<std::string> addresses(group.size());
  for (std::string& address : addresses) std::getline(std::cin, address);
  const Clock::time_point start = Clock::now();
  group.connect(addresses);
  say(json_of(group, seconds_since(start)));

  Session session(group);
  for (std::string line; std::getline(std::cin, line);) say(session.obey(line));
}

}  // namespace
}  // namespace yoke

int main(int count, char** words) {
  try {
    yoke::run({words + 1, words + count});
  } catch (const std::exception& error) {
    yoke::say(fmt::format(R"({{"error": {:?}}})", error.what()));
    return 1;
  }
}

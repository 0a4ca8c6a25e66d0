#include "comm/links.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "comm/address.h"
#include "comm/backoff.h"

namespace yoke {
namespace {

// A tag, from its high bits down: sender (16), channel (2), operation (2), whole bytes (44). Matching sees the first
// two.
constexpr int kSenderShift = 48, kChannelShift = 46, kOperationShift = 44;
constexpr uint64_t kMatchedBits = ~uint64_t{0} << kChannelShift;
constexpr size_t kMaxRanks = 256;  // UCX's limit on the endpoints of a TCP worker.

constexpr Seconds kFarewellTime{0.1}, kDrainTime{1}, kCheckInterval{0.01}, kStallTime{1};

uint64_t make_tag(size_t sender, Channel channel, Purpose purpose = {}) {
  return uint64_t{sender} << kSenderShift | static_cast<uint64_t>(channel) << kChannelShift |
         static_cast<uint64_t>(purpose.operation) << kOperationShift | purpose.whole_bytes;
}

Purpose purpose_of(uint64_t tag) {
  return {static_cast<Operation>(tag >> kOperationShift & 3), tag & ((uint64_t{1} << kOperationShift) - 1)};
}

std::string describe(Purpose purpose, size_t bytes) {
  if (purpose.operation == Operation::message) return fmt::format("{} bytes", purpose.whole_bytes);
  constexpr std::array kNames = {"", "an FP32 all-sum", "a BF16 all-sum", "an all-gather"};
  return fmt::format("{} bytes for {} of {}", bytes, kNames[static_cast<size_t>(purpose.operation)],
                     purpose.whole_bytes);
}

}  // namespace

Links::Links(const GroupOptions& options) : options_(options) {
  if (rank() >= size() || size() > kMaxRanks) {
    fail<UsageError>("cannot be rank {} of {}; a group has 1 to {} ranks, numbered from 0", rank(), size(), kMaxRanks);
  }
  if (options.transport == Transport::rdma) {
    fail<UsageError>("the rdma transport was asked for, but ranks on one machine use shm or tcp; choose one of those");
  }
  if (size() > 1) cable_.emplace(options.transport == Transport::tcp ? Transport::tcp : Transport::shm, size());
  address_ = format_address({std::string(transport_name()), rank(), size(), getpid(),
                             cable_ ? cable_->worker_address() : std::string(1, '\0')});
}

Links::~Links() { close(); }

std::string_view Links::transport_name() const {
  if (size() == 1) return "none";
  return options_.transport == Transport::tcp ? "tcp" : "shm";
}

void Links::connect(const std::vector<std::string>& addresses) {
  require_intact();
  if (!peers_.empty()) fail("rank {} is already connected; make a new group to join other ranks", rank());
  open_endpoints(addresses);

  // UCX sets up a connection only while both ends poll, so do that now and not during the first real send.
  std::vector<Request> greetings;
  for (size_t peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    greetings.push_back(start_send(peer, Channel::collectives, {}, {}));
    greetings.push_back(start_receive(peer, Channel::collectives, {}, {}));
  }
  wait(greetings);

  for (size_t peer = 0; peer < size(); ++peer) {
    if (peer == rank() || is_gone(peer) || cable_->uses_chosen_device(peer)) continue;
    fail_links(fmt::format("UCX reaches rank {} by something other than {}; check ucx.conf and any UCX_ variables",
                           peer, transport_name()));
  }
}

void Links::open_endpoints(const std::vector<std::string>& addresses) {
  if (addresses.size() != size()) {
    fail("found {} addresses, expected one for each of {} ranks", addresses.size(), size());
  }
  std::vector<Address> parsed;
  for (size_t peer = 0; peer < size(); ++peer) {
    const Address& address = parsed.emplace_back(parse_address(addresses[peer], peer));
    if (address.rank != peer || address.size != size() || address.transport != transport_name()) {
      fail(
          "found the address of rank {} of {} over {}, expected rank {} of {} over {}; give every rank the same "
          "options, and the addresses in rank order",
          address.rank, address.size, address.transport, peer, size(), transport_name());
    }
  }

  peers_.resize(size());
  for (size_t peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    cable_->connect(peer, parsed[peer].worker);
    if (options_.transport != Transport::tcp) peers_[peer].process.emplace(parsed[peer].process);
    const auto text = std::as_writable_bytes(std::span(peers_[peer].farewell));
    peers_[peer].farewell_receive =
        cable_->receive(make_tag(peer, Channel::membership), kMatchedBits, text.first(text.size() - 1));
  }
}

Links::Request Links::start_send(size_t peer, Channel channel, Purpose purpose, std::span<const std::byte> bytes) {
  require_peer(peer);
  if (is_gone(peer)) fail_for_peer(peer);
  bytes_sent_ += bytes.size();
  return occupy_slot(
      {cable_->send(peer, make_tag(rank(), channel, purpose), bytes), peer, bytes.size(), purpose, true});
}

Links::Request Links::start_receive(size_t peer, Channel channel, Purpose purpose, std::span<std::byte> bytes) {
  require_peer(peer);
  return occupy_slot(
      {cable_->receive(make_tag(peer, channel), kMatchedBits, bytes), peer, bytes.size(), purpose, true});
}

void Links::wait(std::span<const Request> requests) {
  require_intact();
  for (const Request request : requests) {
    if (request.slot >= slots_.size() || !slots_[request.slot].active) {
      fail("request {} is not outstanding; wait for each request once", request.slot);
    }
  }
  Seconds next_check = kCheckInterval;
  for (Backoff backoff;; backoff.pause(cable_->progress())) {
    bool finished = true;
    for (const Request request : requests) {
      if (!slots_[request.slot].active || try_finish(request)) continue;
      const size_t peer = slots_[request.slot].peer;
      if (is_gone(peer)) {
        drain();  // What it sent before it went still counts.
        if (!try_finish(request)) fail_for_peer(peer);
      } else {
        finished = false;
      }
    }
    if (finished) return;
    require_intact();
    if (backoff.waited() > next_check) {
      check_on_peers(backoff.waited());
      next_check = backoff.waited() + kCheckInterval;
    }
    if (backoff.waited() > options_.deadline) fail_for_deadline(requests);
  }
}

void Links::require_intact() {
  if (!failure_.empty()) throw PeerError(failure_);
  if (cancelled_) fail_links(fmt::format("rank {} was cancelled", rank()));
}

void Links::require_peer(size_t peer) {
  require_intact();
  if (peer >= size() || peer == rank()) {
    fail("rank {} cannot exchange messages with rank {}; expected another rank below {}", rank(), peer, size());
  }
  if (peers_.empty()) fail("rank {} is not connected; call connect() first", rank());
}

Links::Request Links::occupy_slot(const Slot& slot) {
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.emplace_back();
    free_slots_.reserve(slots_.capacity());
  }
  const Request request{free_slots_.back()};
  free_slots_.pop_back();
  slots_[request.slot] = slot;
  return request;
}

bool Links::try_finish(Request request) {
  Slot& slot = slots_[request.slot];
  const std::optional<Cable::Outcome> outcome = Cable::poll(slot.transfer);
  if (!outcome) return false;
  slot.active = false;
  free_slots_.push_back(request.slot);
  if (outcome->error != nullptr) fail_for_peer(slot.peer, outcome->error);
  if (slot.transfer.is_receive && (purpose_of(outcome->tag) != slot.purpose || outcome->bytes != slot.bytes)) {
    fail_links(fmt::format("rank {} sent {} where rank {} expected {}; both must make the same calls in the same order",
                           slot.peer, describe(purpose_of(outcome->tag), outcome->bytes), rank(),
                           describe(slot.purpose, slot.bytes)));
  }
  return true;
}

bool Links::is_gone(size_t peer) {
  Peer& state = peers_[peer];
  if (state.farewell_receive && Cable::poll(*state.farewell_receive)) {
    state.farewell_receive.reset();
    state.has_left = true;
  }
  return state.has_left || state.has_ended || cable_->fault(peer) != nullptr;
}

void Links::check_on_peers(Seconds waited) {
  for (size_t peer = 0; peer < size(); ++peer) {
    Peer& state = peers_[peer];
    if (state.process && state.process->has_ended()) state.has_ended = true;
    // A rank killed while writing to our shared queue blocks it for all, so a stalled wait for anyone blames that rank.
    if (waited < kStallTime || !is_gone(peer) || state.has_left) continue;
    drain();
    if (is_gone(peer) && !state.has_left) fail_for_peer(peer);
  }
}

void Links::drain() {
  for (Backoff backoff; cable_->progress() && backoff.waited() < kDrainTime;) backoff.pause(true);
}

void Links::fail_for_peer(size_t peer, const char* transfer_error) {
  drain();
  const Peer& state = peers_[peer];
  if (is_gone(peer) && state.has_left) {
    // Passing on the first failure makes every rank name the culprit, and not the neighbour that gave up.
    if (state.farewell[0] != '\0') fail_links(state.farewell.data());
    fail_links(fmt::format("rank {} left the group while rank {} still needed it", peer, rank()));
  }
  const char* fault = transfer_error != nullptr ? transfer_error : cable_->fault(peer);
  fail_links(fmt::format("lost rank {} ({}); see whether it crashed or was killed", peer,
                         fault != nullptr ? fault : "its process ended"));
}

void Links::fail_for_deadline(std::span<const Request> requests) {
  std::set<size_t> silent;
  for (const Request request : requests) {
    if (slots_[request.slot].active) silent.insert(slots_[request.slot].peer);
  }
  fail_links(fmt::format("rank {} did not answer rank {} within {:g} s; see whether it is frozen or overloaded",
                         fmt::join(silent, " and rank "), rank(), options_.deadline.count()));
}

void Links::fail_links(std::string reason) {
  failure_ = std::move(reason);
  close();
  throw PeerError(failure_);
}

void Links::close() {
  if (!cable_) return;
  for (Slot& slot : slots_) {
    if (std::exchange(slot.active, false)) cable_->abandon(slot.transfer);
  }

  drain();  // Closing a socket with unread data discards what it has yet to send.

  // Without a farewell, peers on shared memory would wait for as long as this process lives.
  failure_.copy(own_farewell_.data(), own_farewell_.size() - 1);
  const auto text = std::as_bytes(std::span(std::string_view(own_farewell_.data())));
  std::vector<Cable::Transfer> sends;
  for (size_t peer = 0; peer < peers_.size(); ++peer) {
    if (peer == rank() || is_gone(peer)) continue;
    sends.push_back(cable_->send(peer, make_tag(rank(), Channel::membership), text));
  }
  for (Backoff backoff; !sends.empty() && backoff.waited() < kFarewellTime; backoff.pause(cable_->progress())) {
    std::erase_if(sends, [](Cable::Transfer send) { return Cable::poll(send).has_value(); });
  }

  for (const Cable::Transfer send : sends) cable_->abandon(send);
  for (const Peer& peer : peers_) {
    if (peer.farewell_receive) cable_->abandon(*peer.farewell_receive);
  }
  cable_.reset();
}

}  // namespace yoke

// How links open and close. What they do in between is in links.cpp.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "comm/backoff.h"
#include "comm/joining.h"
#include "comm/links.h"

namespace yoke {
namespace {

constexpr Seconds kFarewellTime{0.1};
// A round of joining may have to wait so long for a path that leads nowhere.
constexpr Seconds kTimeToTryPaths{5};

}  // namespace

Links::Links(const GroupOptions& options) : options_(options) {
  if (rank() >= size() || size() > kMaxRanks) {
    fail<UsageError>("cannot be rank {} of {}; a group has 1 to {} ranks, numbered from 0", rank(), size(), kMaxRanks);
  }
  GroupOptions for_joining = options;
  if (options.fault_deadline) for_joining.deadline = *options.fault_deadline + kTimeToTryPaths;
  joining_ = std::make_unique<Joining>(for_joining, cancelled_);
  address_ = format_address(joining_->own());
  transport_name_ = size() == 1 ? "none" : transport_text(joining_->own().transport);
}

Links::~Links() {
  if (cancelled_ && failure_.empty()) failure_ = "a rank was cancelled";  // Only an orderly end waits for the peers.
  close();
}

void Links::connect(const std::vector<std::string>& addresses) {
  require_intact();
  if (!joining_) fail("rank {} is already connected; make a new group to join other ranks", rank());
  const std::vector<Address> parsed = joining_->parse(addresses);
  try {
    adopt(joining_->join(parsed));
  } catch (const Error& error) {
    fail_links(error.what());
  }
  notices_ = joining_->notices();

  // UCX sets up a connection only while both ends poll, so do that now and not during the first real send.
  greet();
  for (size_t peer = 0; peer < size(); ++peer) {
    for (size_t index = 0; index < peers_[peer].strands.size(); ++index) {
      const Strand& strand = peers_[peer].strands[index];
      if (is_gone(peer, index) || strand.open->cable->uses_chosen_device(strand.endpoint)) continue;
      fail_links(fmt::format("UCX reaches rank {} by something other than {}; check ucx.conf and any UCX_ variables",
                             peer, transport_name()));
    }
  }
  if (options_.spans_machines) {
    greet();  // Once this is heard from everyone, nobody is still connecting, even to the relay.
    for (const OpenCable& open : cables_) open.cable->stop_listening();
    if (relay_) relay_->stop_listening();
  }
  joining_.reset();
}

void Links::adopt(Wiring wiring) {
  std::set<Transport> transports;
  for (auto& cable : wiring.cables) {
    transports.insert(cable->port().transport);
    cables_.push_back({std::move(cable)});
  }
  std::vector<std::string_view> names(transports.size());
  std::ranges::transform(transports, names.begin(), transport_text);
  if (!names.empty()) transport_name_ = fmt::to_string(fmt::join(names, "+"));
  relay_ = std::move(wiring.relay);
  report_ = std::move(wiring.report);

  peers_.resize(size());
  for (size_t rank_of_peer = 0; rank_of_peer < size(); ++rank_of_peer) {
    const Wiring::Peer& wired = wiring.peers[rank_of_peer];
    Peer& peer = peers_[rank_of_peer];
    peer.neighbour = wired.neighbour;
    if (wired.process) peer.process.emplace(*wired.process);
    peer.strands.reserve(wired.strands.size());  // Receives point into them.
    size_t weight = 0;
    for (const Wiring::Strand& link : wired.strands) {
      const uint64_t tag = tags::make({rank_of_peer, rank(), peer.strands.size()}, Topic::membership);
      Strand& strand =
          peer.strands.emplace_back(Strand{&cables_[link.cable], link.endpoint, {weight, weight + link.weight}});
      weight += link.weight;
      const auto text = std::as_writable_bytes(std::span(strand.farewell).first(kLongestFarewell));
      strand.farewell_receive = strand.open->cable->receive(tag, tags::kMatchedBits, text);
    }
  }
}

void Links::greet() {
  std::vector<Request> greetings;
  for (size_t peer = 0; peer < size(); ++peer) {
    for (size_t index = 0; index < peers_[peer].strands.size(); ++index) {
      if (is_gone(peer, index)) fail_for_peer(peer, index);
      const Strand& strand = peers_[peer].strands[index];
      Cable& cable = *strand.open->cable;
      const Request request = greetings.emplace_back(occupy_slot(peer, {}));
      const uint64_t outgoing = tags::make({rank(), peer, index}, Topic::collectives);
      const uint64_t incoming = tags::make({peer, rank(), index}, Topic::collectives);
      add_piece(request, {cable.send(strand.endpoint, outgoing, {}), index});
      add_piece(request, {cable.receive(incoming, tags::kMatchedBits, {}), index});
    }
  }
  wait(greetings);
}

// Without a farewell, peers on shared memory would wait for as long as this process lives.
void Links::say_farewell() {
  const auto text = std::as_bytes(std::span(std::string_view(failure_).substr(0, kLongestFarewell)));
  std::vector<std::pair<Cable*, Cable::Transfer>> sends;
  std::vector<std::pair<size_t, size_t>> relayed;  // Peers and strands.
  for (size_t peer = 0; peer < peers_.size(); ++peer) {
    const bool is_relayed = peers_[peer].neighbour != peer;
    for (size_t index = 0; index < peers_[peer].strands.size(); ++index) {
      const Strand& strand = peers_[peer].strands[index];
      if (is_relayed ? strand.fault() != nullptr : is_gone(peer, index)) continue;
      Cable* cable = strand.open->cable.get();
      sends.emplace_back(cable,
                         cable->send(strand.endpoint, tags::make({rank(), peer, index}, Topic::membership), text));
      if (is_relayed && failure_.empty()) relayed.emplace_back(peer, index);
    }
  }

  for (Backoff backoff; !sends.empty() || !relayed.empty(); backoff.pause(progress(true))) {
    if (backoff.waited() > (relayed.empty() ? kFarewellTime : kRelayLinger)) break;
    std::erase_if(sends, [](const auto& send) { return Cable::poll(send.second).has_value(); });
    std::erase_if(relayed, [&](const auto& strand) { return is_gone(strand.first, strand.second); });
  }
  for (const auto& [cable, send] : sends) cable->abandon(send);
}

void Links::close() {
  for (Slot& slot : slots_) {
    for (const Piece& piece : std::span(slot.pieces).first(std::exchange(slot.unfinished, 0))) {
      peers_[slot.peer].strands[piece.strand].open->cable->abandon(piece.transfer);
    }
    slot.active = false;
  }
  drain();  // Closing a socket with unread data discards what it has yet to send.
  say_farewell();

  for (const Peer& peer : peers_) {
    for (const Strand& strand : peer.strands) {
      if (strand.farewell_receive) strand.open->cable->abandon(*strand.farewell_receive);
    }
  }
  cables_.clear();
  peers_.clear();
  if (relay_) relay_->finish(failure_);
  relay_.reset();
  joining_.reset();
}

}  // namespace yoke

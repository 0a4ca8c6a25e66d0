#include "comm/links.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/lookahead.h"
#include "comm/backoff.h"

namespace yoke {
namespace {

constexpr Seconds kDrainTime{1}, kCheckInterval{0.01}, kStallTime{1};
// TCP would go on trying for a quarter of an hour. This leaves time to plug a cable in again.
constexpr Seconds kUnpluggedTime{9};
// A cable with nothing under way may still bring a message that is not yet asked for, and its sender may be stuck until
// that is read. Polling costs a system call, so such cables are polled only in long waits, and once in so many others.
constexpr Seconds kLongWait{200e-6};
constexpr uint64_t kWaitsPerSweep = 64;

constexpr size_t kLargestUnstriped = size_t{64} << 10;
// A relay passes on whole pieces, so several to a strand keep all its hops busy at once.
constexpr size_t kRelayedPiece = size_t{128} << 10;

// Only one thread writes, so this needs no locked instruction.
void count(std::atomic<uint64_t>& counter) {
  counter.store(counter.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

std::string describe(Purpose purpose, size_t bytes) {
  if (purpose.operation == Operation::message) return fmt::format("{} bytes", purpose.whole_bytes);
  constexpr std::array kNames = {"", "an FP32 all-sum", "a BF16 all-sum", "an all-gather"};
  return fmt::format("{} bytes for {} of {}", bytes, kNames[static_cast<size_t>(purpose.operation)],
                     purpose.whole_bytes);
}

}  // namespace

template <class Start>
Links::Request Links::start_pieces(size_t peer, Purpose purpose, size_t bytes, Start start) {
  const std::vector<Strand>& strands = peers_[peer].strands;
  const Request request = occupy_slot(peer, purpose);
  if (bytes <= kLargestUnstriped) {
    add_piece(request, {start(0, Range{0, bytes}), 0, bytes});
    return request;
  }

  const size_t total_weight = strands.back().share.end;
  const size_t most_rounds = peers_[peer].neighbour == peer ? 1 : kMaxPieces / strands.size();
  const size_t rounds = std::min(divide_up(bytes, kRelayedPiece * strands.size()), most_rounds);
  for (size_t round = 0; round < rounds; ++round) {
    const Range part = even_piece(bytes, round, rounds);
    for (size_t strand = 0; strand < strands.size(); ++strand) {
      const Range share = strands[strand].share.scaled(part.size());
      const Range range = Range{share.begin / total_weight, share.end / total_weight}.shifted(part.begin);
      add_piece(request, {start(strand, range), strand, range.size()});
    }
  }
  return request;
}

Links::Request Links::start_send(size_t peer, Topic topic, Purpose purpose, std::span<const std::byte> bytes) {
  require_peer(peer);
  bytes_sent_.store(bytes_sent_ + bytes.size(), std::memory_order_relaxed);  // No other thread writes it.
  return start_pieces(peer, purpose, bytes.size(), [&](size_t index, Range range) {
    if (is_gone(peer, index)) fail_for_peer(peer, index);
    const Strand& strand = peers_[peer].strands[index];
    return strand.open->cable->send(strand.endpoint, tags::make({rank(), peer, index}, topic, purpose),
                                    bytes.subspan(range.begin, range.size()));
  });
}

Links::Request Links::start_receive(size_t peer, Topic topic, Purpose purpose, std::span<std::byte> bytes) {
  require_peer(peer);
  return start_pieces(peer, purpose, bytes.size(), [&](size_t index, Range range) {
    return peers_[peer].strands[index].open->cable->receive(
        tags::make({peer, rank(), index}, topic), tags::kMatchedBits, bytes.subspan(range.begin, range.size()));
  });
}

void Links::wait(std::span<const Request> requests) {
  require_intact();
  for (const Request request : requests) {
    if (request.slot >= slots_.size() || !slots_[request.slot].active) {
      fail("request {} is not outstanding; wait for each request once", request.slot);
    }
  }
  if (cables_.size() > 1 && ++waits_ % kWaitsPerSweep == 0) progress(true);
  is_waiting_.store(true, std::memory_order_relaxed);
  Seconds next_check = kCheckInterval, next_cable_check = kStallTime, plugged_at{0};
  for (Backoff backoff;; backoff.pause(progress(backoff.waited() > kLongWait))) {
    bool finished = true;
    for (const Request request : requests) {
      if (slots_[request.slot].active && !try_finish(request)) finished = false;
    }
    if (finished) break;
    count(polls_);
    fetch_ahead();
    require_intact();
    if (backoff.waited() > next_check) {
      check_on_peers(backoff.waited());
      next_check = backoff.waited() + kCheckInterval;
    }
    if (backoff.waited() > next_cable_check) {
      note_long_wait(requests);
      check_on_cables(backoff.waited(), plugged_at);
      next_cable_check = backoff.waited() + kStallTime;
    }
    if (backoff.waited() > options_.deadline) fail_for_deadline(requests);
  }
  is_waiting_.store(false, std::memory_order_relaxed);
  count(moves_);
}

void Links::test(std::vector<Request>& requests) {
  require_intact();
  drain();
  std::erase_if(requests, [&](Request request) { return try_finish(request); });
}

void Links::note_long_wait(std::span<const Request> requests) {
  GroupActivity::Wait wait;
  for (const Request request : requests) {
    const Slot& slot = slots_[request.slot];
    for (const Piece& piece : std::span(slot.pieces).first(slot.unfinished)) {
      const Port& port = peers_[slot.peer].strands[piece.strand].open->cable->port();
      if (!wait.is_unplugged) wait = {slot.peer, describe(port), is_unplugged(port)};
    }
  }
  const std::scoped_lock lock(long_wait_mutex_);
  long_wait_ = std::move(wait);
}

GroupActivity Links::activity() const {
  const std::scoped_lock lock(long_wait_mutex_);
  return {is_waiting_, polls_, moves_, long_wait_, bytes_sent_};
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

Links::Request Links::occupy_slot(size_t peer, Purpose purpose) {
  if (free_slots_.empty()) {
    free_slots_.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.emplace_back();
    free_slots_.reserve(slots_.capacity());
  }
  const Request request{free_slots_.back()};
  free_slots_.pop_back();
  Slot& slot = slots_[request.slot];
  slot.peer = peer;
  slot.purpose = purpose;
  slot.active = true;
  return request;
}

void Links::add_piece(Request request, const Piece& piece) {
  Slot& slot = slots_[request.slot];
  slot.pieces[slot.unfinished++] = piece;
  ++peers_[slot.peer].strands[piece.strand].open->pieces;
}

bool Links::try_finish(Request request) {
  Slot& slot = slots_[request.slot];
  for (size_t index = slot.unfinished; index-- > 0;) {
    const size_t strand = slot.pieces[index].strand;
    if (try_finish_piece(slot, index) || !is_gone(slot.peer, strand)) continue;
    drain();  // What it sent before it went still counts.
    if (!try_finish_piece(slot, index)) fail_for_peer(slot.peer, strand);
  }
  if (slot.unfinished != 0) return false;
  slot.active = false;
  free_slots_.push_back(request.slot);
  return true;
}

bool Links::try_finish_piece(Slot& slot, size_t index) {
  const Piece piece = slot.pieces[index];
  const std::optional<Cable::Outcome> outcome = Cable::poll(piece.transfer);
  if (!outcome) return false;
  slot.pieces[index] = slot.pieces[--slot.unfinished];
  --peers_[slot.peer].strands[piece.strand].open->pieces;
  if (outcome->error != nullptr) fail_for_peer(slot.peer, piece.strand, outcome->error);
  if (piece.transfer.is_receive && (tags::purpose_of(outcome->tag) != slot.purpose || outcome->bytes != piece.bytes)) {
    fail_links(fmt::format("rank {} sent {} where rank {} expected {}; both must make the same calls in the same order",
                           slot.peer, describe(tags::purpose_of(outcome->tag), outcome->bytes), rank(),
                           describe(slot.purpose, piece.bytes)));
  }
  return true;
}

bool Links::progress(bool everywhere) {
  bool was_busy = false;
  for (const OpenCable& open : cables_) {
    if (everywhere || open.pieces != 0) was_busy |= open.cable->progress();
  }
  if (was_busy) count(moves_);
  return was_busy;
}

bool Links::is_gone(size_t peer, size_t strand) {
  Strand& state = peers_[peer].strands[strand];
  if (state.farewell_receive && Cable::poll(*state.farewell_receive)) {
    state.farewell_receive.reset();
    state.has_left = true;
  }
  return state.has_left || peers_[peer].has_ended || state.fault() != nullptr;
}

void Links::check_on_peers(Seconds waited) {
  for (size_t peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    Peer& state = peers_[peer];
    if (state.process && state.process->has_ended()) state.has_ended = true;
    // A rank killed while writing to our shared queue blocks it for all, so a stalled wait for anyone blames that rank.
    const auto is_lost = [&] { return is_gone(peer, 0) && !state.strands[0].has_left; };
    if (waited < kStallTime || !is_lost()) continue;
    drain();
    if (is_lost()) fail_for_peer(peer, 0);
  }
}

void Links::check_on_cables(Seconds waited, Seconds& plugged_at) {
  const auto unplugged = std::ranges::find_if(
      cables_, [](const OpenCable& open) { return open.pieces != 0 && is_unplugged(open.cable->port()); });
  if (unplugged == cables_.end()) {
    plugged_at = waited;
  } else if (waited - plugged_at > options_.fault_deadline.value_or(kUnpluggedTime) + kStallTime) {
    fail_links(fmt::format("the link at {} of rank {} is down; check that cable, or start again to do without it",
                           describe(unplugged->cable->port()), rank()));
  }
}

void Links::drain() {
  for (Backoff backoff; progress(true) && backoff.waited() < kDrainTime;) backoff.pause(true);
}

void Links::fail_for_peer(size_t peer, size_t strand, const char* transfer_error) {
  drain();
  for (size_t index = 0; index < peers_[peer].strands.size(); ++index) {
    const Strand& state = peers_[peer].strands[index];
    if (!is_gone(peer, index) || !state.has_left) continue;
    // Passing on the first failure makes every rank name the culprit, and not the neighbour that gave up.
    if (state.farewell[0] != '\0') fail_links(state.farewell.data());
    fail_links(fmt::format("rank {} left the group while rank {} still needed it", peer, rank()));
  }
  const char* fault = transfer_error != nullptr ? transfer_error : peers_[peer].strands[strand].fault();
  fail_links(fmt::format("lost rank {} ({}); see whether it crashed or was killed", peers_[peer].neighbour,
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
  is_waiting_ = false;
  close();
  throw PeerError(failure_);
}

}  // namespace yoke

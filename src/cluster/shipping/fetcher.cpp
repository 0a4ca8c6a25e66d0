#include "cluster/shipping/fetcher.h"

#include <algorithm>

#include "base/environment.h"
#include "base/platform.h"
#include "cluster/shipping/checkpoints.h"

namespace yoke::shipping {
namespace {

// Far more than any link holds in flight, and little beside the weights themselves.
constexpr uint64_t kReadAheadBytes = 48 << 20;
constexpr size_t kMostCorruptDeliveries = 3;

std::vector<Digest> keys_of(const Catalog& catalog) {
  std::vector<Digest> keys;
  keys.reserve(catalog.pieces.size());
  for (const Piece& piece : catalog.pieces) {
    keys.push_back(digest_of(catalog.likeness, catalog.weights[piece.weight], piece.rows, piece.columns));
  }
  return keys;
}

// With a local copy, entries are seals alone.
uint64_t cache_footprint(const Catalog& catalog, bool has_local_copy) {
  uint64_t total = 0;
  for (const Piece& piece : catalog.pieces) {
    total += PieceCache::footprint(has_local_copy ? 0 : catalog.bytes_of(piece) + piece.rows.size() * sizeof(float));
  }
  return total;
}

}  // namespace

Fetcher::Fetcher(MessageLink& link, const Catalog& catalog, const WeightStore& store)
    : link_(link),
      catalog_(catalog),
      keys_(keys_of(catalog)),
      local_copy_(find_local_copy(catalog.model, catalog.likeness, store.model_folders)),
      cache_((store.cache_folder.empty() ? default_cache_folder() : store.cache_folder) / "weights-v1",
             store.cache_bytes, {keys_.begin(), keys_.end()}, cache_footprint(catalog, local_copy_ != nullptr)),
      slots_(catalog.pieces.size()),
      workers_(std::clamp<size_t>(available_processors().useful_threads, 2, 16)) {
  read_ahead();
  for (std::thread& worker : workers_) worker = std::thread([this] { work(); });
  listener_ = std::thread([this] { listen(); });
}

Fetcher::~Fetcher() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  work_came_.notify_all();
  for (std::thread& worker : workers_) worker.join();
  link_.send(encode(FromRank(shipment_)));
  listener_.join();
}

Fetcher::Payload Fetcher::take(size_t piece, size_t rows) {
  std::unique_lock lock(mutex_);
  Slot& slot = slots_[piece];
  if (slot.state == Slot::State::absent) follow_reader_to(piece);
  ++slot.waiters;
  piece_came_.wait(lock, [&] { return slot.state == Slot::State::ready || failure_; });
  --slot.waiters;
  if (slot.state != Slot::State::ready) std::rethrow_exception(failure_);
  Payload payload = slot.payload;
  slot.unread_rows -= std::min(rows, slot.unread_rows);
  if (slot.unread_rows == 0 && slot.waiters == 0) {
    release(piece);
    read_ahead();
  }
  return payload;
}

void Fetcher::start(size_t piece) {
  const Piece& listed = catalog_.pieces[piece];
  Slot& slot = slots_[piece];
  slot.state = Slot::State::underway;
  if (slot.unread_rows == 0) slot.unread_rows = listed.rows.size() * listed.uses;
  bytes_in_hand_ += catalog_.bytes_of(listed);
  to_look_up_.push_back(piece);
  work_came_.notify_one();
}

void Fetcher::read_ahead() {
  for (; next_ahead_ < slots_.size() && bytes_in_hand_ < kReadAheadBytes; ++next_ahead_) {
    const Slot& slot = slots_[next_ahead_];
    if (slot.state == Slot::State::absent && (!slot.was_fetched || slot.unread_rows != 0)) start(next_ahead_);
  }
}

void Fetcher::release(size_t piece) {
  slots_[piece].state = Slot::State::absent;
  slots_[piece].payload.reset();
  bytes_in_hand_ -= catalog_.bytes_of(catalog_.pieces[piece]);
}

// The reader has left the catalog's order. What it passed over makes way, if that is cheap to get again.
void Fetcher::follow_reader_to(size_t piece) {
  for (size_t other = 0; other < slots_.size() && bytes_in_hand_ > kReadAheadBytes / 2; ++other) {
    const Slot& slot = slots_[other];
    const Piece& listed = catalog_.pieces[other];
    const bool is_being_read = slot.waiters != 0 || slot.unread_rows % listed.rows.size() != 0;
    if (slot.state == Slot::State::ready && slot.is_on_disk && !is_being_read) release(other);
  }
  start(piece);
  next_ahead_ = piece + 1;
  read_ahead();
}

// Goes on to the head's last word even after a failure, so that the link is left clean.
void Fetcher::listen() {
  try {
    for (std::string bytes; link_.receive(bytes);) {
      FromHead message = decode_from_head(bytes);
      if (std::holds_alternative<Farewell>(message)) break;
      if (auto* delivery = std::get_if<Delivery>(&message)) {
        const std::scoped_lock lock(mutex_);
        deliveries_.push_back(std::move(*delivery));
        work_came_.notify_one();
      } else if (const auto* denial = std::get_if<Denial>(&message)) {
        fail_with(std::make_exception_ptr(Error("on the head: " + denial->reason)));
      }
    }
    fail("the head went away while it was sending weights");
  } catch (...) {
    fail_with(std::current_exception());
  }
}

// What has arrived is stored even after a failure, for the next start to resume from.
void Fetcher::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    work_came_.wait(lock, [this] { return is_stopped_ || !deliveries_.empty() || !to_look_up_.empty(); });
    try {
      if (!deliveries_.empty()) {
        Delivery delivery = std::move(deliveries_.front());
        deliveries_.pop_front();
        lock.unlock();
        accept(std::move(delivery));
      } else if (!is_stopped_) {
        const size_t piece = to_look_up_.front();
        to_look_up_.pop_front();
        lock.unlock();
        look_up(piece);
      } else {
        return;
      }
    } catch (...) {
      fail_with(std::current_exception());
    }
  }
}

void Fetcher::fail_with(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  piece_came_.notify_all();
}

Digest Fetcher::seal_of(size_t piece, const Digest& payload_digest) const {
  return digest_of(catalog_.stamp, keys_[piece], payload_digest);
}

void Fetcher::look_up(size_t piece) {
  const Piece& listed = catalog_.pieces[piece];
  PieceCache::Entry entry = cache_.load(keys_[piece]).value_or(PieceCache::Entry());
  Candidate candidate;
  if (!entry.payload.empty()) {
    candidate = {sha256(entry.payload), std::move(entry.payload), &Shipment::cached};
    if (seal_of(piece, candidate.digest) == entry.seal) return finish(piece, std::move(candidate), true);
  }
  if (std::string payload = read_local_copy(listed); !payload.empty()) {
    candidate = {sha256(payload), std::move(payload), &Shipment::local};
    if (seal_of(piece, candidate.digest) == entry.seal) return finish(piece, std::move(candidate), true);
  }
  request(piece, std::move(candidate));
}

std::string Fetcher::read_local_copy(const Piece& piece) const {
  try {
    return local_copy_ ? read_payload(*local_copy_, catalog_.weights[piece.weight].spec, piece) : "";
  } catch (const Error&) {
    return "";  // The head's copy will do.
  }
}

void Fetcher::request(size_t piece, Candidate candidate) {
  std::unique_lock lock(mutex_);
  const Request message{static_cast<uint32_t>(piece), candidate.digest, shipment_.cached + shipment_.local};
  slots_[piece].candidate = std::move(candidate);
  lock.unlock();
  if (!link_.send(encode(FromRank(message)))) fail("the head went away while it was sending weights");
}

void Fetcher::accept(Delivery delivery) {
  const size_t piece = delivery.piece;
  std::optional<Candidate> candidate;
  if (const std::scoped_lock lock(mutex_); piece < slots_.size()) candidate.swap(slots_[piece].candidate);
  if (!candidate) fail("the head sent weights that were not asked for");

  const bool is_replacement = !delivery.payload.empty() && !candidate->payload.empty();
  if (!delivery.payload.empty()) candidate = {sha256(delivery.payload), std::move(delivery.payload), &Shipment::sent};
  if (candidate->digest != delivery.digest) {
    if (++slots_[piece].corrupt_deliveries < kMostCorruptDeliveries) return request(piece, {});
    fail("part of tensor {} arrived damaged {} times; test the memory of both machines",
         catalog_.weights[catalog_.pieces[piece].weight].spec.name, kMostCorruptDeliveries);
  }

  const bool is_local = candidate->origin == &Shipment::local;
  const bool is_kept = cache_.store(keys_[piece], seal_of(piece, delivery.digest),
                                    is_local ? std::string_view() : std::string_view(candidate->payload));
  if (const std::scoped_lock lock(mutex_); candidate->origin == &Shipment::sent) {
    const uint64_t bytes = catalog_.bytes_of(catalog_.pieces[piece]);
    shipment_.replaced += is_replacement ? bytes : 0;
    shipment_.unkept += is_kept ? 0 : bytes;
  }
  finish(piece, std::move(*candidate), is_kept || is_local);
}

void Fetcher::finish(size_t piece, Candidate checked, bool is_on_disk) {
  const Piece& listed = catalog_.pieces[piece];
  if (!has_payload_size(checked.payload, catalog_, listed)) fail("the head sent weights of the wrong size");
  auto payload = std::make_shared<const std::string>(std::move(checked.payload));
  const std::scoped_lock lock(mutex_);
  Slot& slot = slots_[piece];
  if (!slot.was_fetched || checked.origin == &Shipment::sent) shipment_.*checked.origin += catalog_.bytes_of(listed);
  slot.state = Slot::State::ready;
  slot.payload = std::move(payload);
  slot.was_fetched = true;
  slot.is_on_disk = is_on_disk;
  piece_came_.notify_all();
}

}  // namespace yoke::shipping

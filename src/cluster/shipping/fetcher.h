#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "cluster/shipping/piece_cache.h"
#include "cluster/shipping/protocol.h"

namespace yoke::shipping {

// Brings a rank's pieces into memory a little ahead of their readers: from the cache, a local copy or the head.
class Fetcher {
 public:
  using Payload = std::shared_ptr<const std::string>;

  Fetcher(MessageLink& link, const Catalog& catalog, const WeightStore& store);
  Fetcher(const Fetcher&) = delete;
  Fetcher& operator=(const Fetcher&) = delete;
  ~Fetcher();

  // Waits for a piece, of which the caller will read `rows` rows. Once all have been read, it leaves memory.
  Payload take(size_t piece, size_t rows);

 private:
  // Bytes that may be a piece's.
  struct Candidate {
    Digest digest{};
    std::string payload;
    uint64_t Shipment::* origin = &Shipment::sent;
  };

  struct Slot {
    enum class State : uint8_t { absent, underway, ready };
    State state = State::absent;
    bool was_fetched = false, is_on_disk = false;
    size_t unread_rows = 0, waiters = 0, corrupt_deliveries = 0;
    Payload payload;
    std::optional<Candidate> candidate;  // What this machine has, while the head is being asked.
  };

  void listen();
  void work();
  void fail_with(std::exception_ptr failure);

  // These four need the lock.
  void start(size_t piece);
  void read_ahead();
  void release(size_t piece);
  void follow_reader_to(size_t piece);

  void look_up(size_t piece);
  std::string read_local_copy(const Piece& piece) const;
  void request(size_t piece, Candidate candidate);
  void accept(Delivery delivery);
  void finish(size_t piece, Candidate checked, bool is_on_disk);
  Digest seal_of(size_t piece, const Digest& payload_digest) const;

  MessageLink& link_;
  const Catalog& catalog_;
  std::vector<Digest> keys_;
  std::shared_ptr<const WeightSource> local_copy_;
  PieceCache cache_;

  std::mutex mutex_;
  std::condition_variable work_came_, piece_came_;
  std::vector<Slot> slots_;
  std::deque<size_t> to_look_up_;
  std::deque<Delivery> deliveries_;
  size_t next_ahead_ = 0;
  uint64_t bytes_in_hand_ = 0;  // Of the pieces that are underway or ready.
  Shipment shipment_;
  std::exception_ptr failure_;
  bool is_stopped_ = false;

  std::vector<std::thread> workers_;
  std::thread listener_;
};

}  // namespace yoke::shipping

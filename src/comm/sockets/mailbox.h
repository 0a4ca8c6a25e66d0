#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>

namespace yoke::sockets {

class Mailbox;

// A send, a receive, or an arrival that no receive has asked for yet.
struct Message {
  using List = std::list<Message>;

  Mailbox* mailbox = nullptr;
  List* list = nullptr;
  List::iterator place;

  uint64_t tag = 0, tag_mask = 0;
  std::span<const std::byte> source;
  std::span<std::byte> destination;  // What does not fit is dropped.
  size_t length = 0, moved = 0;
  const char* error = nullptr;
  bool has_ended = false, is_abandoned = false;
};

// Matches one cable's arrivals with its receives, each in order. Once it has grown, it allocates nothing.
class Mailbox {
 public:
  Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  Message& add_send(Message::List& queue, uint64_t tag, std::span<const std::byte> bytes);
  Message& add_receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> destination);
  // The message that takes the bytes after a heading. Its destination can change in any later call.
  Message& add_arrival(uint64_t tag, size_t length);

  // Or null.
  Message* first_unclaimed() { return unclaimed_.empty() ? nullptr : &unclaimed_.front(); }
  Message& claim(Message& arrival, std::span<std::byte> destination);

  void finish(Message& message, const char* error = nullptr);
  // Its owner has no more use for it. One that is under way still runs its course.
  void release(Message& message);

 private:
  Message& take_spare(Message::List& list);
  std::span<std::byte> reserve_spool(size_t bytes);

  Message::List spare_, awaiting_, unclaimed_, held_;
  // The bytes of the unclaimed arrivals, in their order.
  std::unique_ptr<std::byte[]> spool_;
  size_t spool_bytes_, spool_end_ = 0;
};

}  // namespace yoke::sockets

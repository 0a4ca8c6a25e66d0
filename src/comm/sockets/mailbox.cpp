#include "comm/sockets/mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace yoke::sockets {
namespace {

// Enough that a rank which is only now and then ahead of another causes no growth. Untouched pages cost nothing.
constexpr size_t kFirstSpares = 256, kFirstSpoolBytes = size_t{4} << 20;

void move_to(Message::List& list, Message& message) {
  list.splice(list.end(), *message.list, message.place);
  message.list = &list;
}

void redirect(Message& message, std::span<std::byte> destination) {
  const size_t kept = std::min(message.moved, destination.size());
  if (kept != 0) std::memmove(destination.data(), message.destination.data(), kept);
  message.destination = destination;
}

}  // namespace

Mailbox::Mailbox()
    : spare_(kFirstSpares),
      spool_(std::make_unique_for_overwrite<std::byte[]>(kFirstSpoolBytes)),
      spool_bytes_(kFirstSpoolBytes) {}

Message& Mailbox::add_send(Message::List& queue, uint64_t tag, std::span<const std::byte> bytes) {
  Message& send = take_spare(queue);
  send.tag = tag;
  send.source = bytes;
  send.length = bytes.size();
  return send;
}

Message& Mailbox::add_receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> destination) {
  for (Message& arrival : unclaimed_) {
    if (((arrival.tag ^ tag) & tag_mask) == 0) return claim(arrival, destination);
  }
  Message& receive = take_spare(awaiting_);
  receive.tag = tag;
  receive.tag_mask = tag_mask;
  receive.destination = destination;
  return receive;
}

Message& Mailbox::add_arrival(uint64_t tag, size_t length) {
  const auto receive =
      std::ranges::find_if(awaiting_, [&](const Message& each) { return ((each.tag ^ tag) & each.tag_mask) == 0; });
  Message* message = nullptr;
  if (receive != awaiting_.end()) {
    message = &*receive;
    move_to(held_, *message);
  } else {
    const std::span<std::byte> room = reserve_spool(length);
    message = &take_spare(unclaimed_);
    message->destination = room;
  }
  message->tag = tag;
  message->length = length;
  return *message;
}

Message& Mailbox::claim(Message& arrival, std::span<std::byte> destination) {
  redirect(arrival, destination);
  move_to(held_, arrival);
  return arrival;
}

void Mailbox::finish(Message& message, const char* error) {
  message.has_ended = true;
  message.error = error;
  if (message.list != &unclaimed_) move_to(message.is_abandoned ? spare_ : held_, message);
}

void Mailbox::release(Message& message) {
  message.is_abandoned = true;
  message.destination = {};
  if (message.has_ended || message.list == &awaiting_) move_to(spare_, message);
}

Message& Mailbox::take_spare(Message::List& list) {
  if (spare_.empty()) spare_.emplace_back();
  list.splice(list.end(), spare_, std::prev(spare_.end()));
  return list.back() = {.mailbox = this, .list = &list, .place = std::prev(list.end())};
}

std::span<std::byte> Mailbox::reserve_spool(size_t bytes) {
  if (unclaimed_.empty()) spool_end_ = 0;
  if (bytes > spool_bytes_ - spool_end_) {
    size_t needed = bytes;
    for (const Message& arrival : unclaimed_) needed += arrival.length;
    // Leaving half of it free keeps the cost of closing the gaps in proportion to the traffic.
    std::unique_ptr<std::byte[]> old;
    if (2 * needed > spool_bytes_) {
      old = std::exchange(spool_, std::make_unique_for_overwrite<std::byte[]>(2 * needed));
      spool_bytes_ = 2 * needed;
    }
    spool_end_ = 0;
    for (Message& arrival : unclaimed_) {
      redirect(arrival, {spool_.get() + spool_end_, arrival.length});
      spool_end_ += arrival.length;
    }
  }
  return {spool_.get() + std::exchange(spool_end_, spool_end_ + bytes), bytes};
}

}  // namespace yoke::sockets

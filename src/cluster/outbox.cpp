#include "cluster/outbox.h"

#include "cluster/messages.h"

namespace yoke {

Outbox::Outbox(Channel& channel, std::string heartbeat)
    : channel_(channel), heartbeat_(std::move(heartbeat)), thread_([this] { run(); }) {}

Outbox::~Outbox() {
  finish();
  channel_.close();
  thread_.join();
}

void Outbox::post(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  // A Step should not wait for a thread to wake, least of all on cores where ranks spin.
  if (!is_open_ || (queue_.empty() && channel_.try_send(message))) return;
  queue_.emplace_back(message);
  queued_bytes_ += message.size();
  posted_.notify_one();
}

bool Outbox::await_room() {
  constexpr size_t kLittle = 8 << 20;
  std::unique_lock lock(mutex_);
  sent_.wait(lock, [this] { return !is_open_ || queued_bytes_ < kLittle; });
  return is_open_;
}

void Outbox::finish() {
  const std::scoped_lock lock(mutex_);
  is_open_ = false;
  posted_.notify_one();
  sent_.notify_all();
}

void Outbox::run() {
  std::unique_lock lock(mutex_);
  while (is_open_ || !queue_.empty()) {
    if (!posted_.wait_for(lock, kHeartbeatPeriod, [this] { return !is_open_ || !queue_.empty(); })) {
      if (heartbeat_.empty()) continue;
      queue_.push_back(heartbeat_);
      queued_bytes_ += heartbeat_.size();
    }
    if (queue_.empty()) continue;
    const std::string& message = queue_.front();  // Stays in place while others are added.
    lock.unlock();
    const bool was_sent = channel_.send(message);
    lock.lock();
    queued_bytes_ -= message.size();
    queue_.pop_front();
    if (!was_sent) {
      is_open_ = false;
      queue_.clear();
    }
    sent_.notify_all();
  }
  channel_.finish_sending();
}

}  // namespace yoke

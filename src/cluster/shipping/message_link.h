#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <utility>

namespace yoke {

// Carries whole messages, in order, between the head and one rank. Most are of about 2 MB or a few bytes; the first may
// reach tens of megabytes for a model with many experts.
class MessageLink {
 public:
  virtual ~MessageLink() = default;

  // Several threads call this at once. It should block while the way is full. False if the other end has gone.
  virtual bool send(std::string message) = 0;
  // Waits for the next message, on one thread at a time. False once the other end has gone.
  virtual bool receive(std::string& message) = 0;
};

// The link for an end where some other thread already reads the connection, and passes on the messages meant for it.
class MailboxLink final : public MessageLink {
 public:
  explicit MailboxLink(std::function<bool(std::string)> send) : send_(std::move(send)) {}

  // Never blocks. A rank asks for a bounded amount at a time, so the box stays small.
  void deliver(std::string message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(message));
    changed_.notify_one();
  }

  // Makes receive() give false once the box is empty. Call it when the connection ends or the start is given up.
  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  bool send(std::string message) override { return send_(std::move(message)); }

  bool receive(std::string& message) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !messages_.empty(); });
    if (messages_.empty()) return false;
    message = std::move(messages_.front());
    messages_.pop_front();
    return true;
  }

 private:
  std::function<bool(std::string)> send_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> messages_;
  bool closed_ = false;
};

}  // namespace yoke

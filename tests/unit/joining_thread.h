#pragma once

#include <functional>
#include <thread>
#include <utility>

namespace yoke {

// In place of std::jthread, which Apple's C++ library lacks.
class JoiningThread {
 public:
  explicit JoiningThread(std::function<void()> body) : thread_(std::move(body)) {}
  JoiningThread(JoiningThread&&) = default;
  ~JoiningThread() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  std::thread thread_;
};

}  // namespace yoke

#pragma once

#include <memory>

#include "cluster/messages.h"

namespace yoke {

// Answers for one rank. While an account is open it times the rank's Steps and exchanges and reads its sensors.
class Accountant {
 public:
  // The arguments must outlive it.
  Accountant(const Load& load, const Backend& backend, Group& group);
  ~Accountant();

  // Around all that the rank does for a Step.
  void begin_step(const Step& step);
  void end_step();

  Report report(const AskReport& request);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke

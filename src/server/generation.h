#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "engine/service.h"
#include "server/choice.h"

namespace yoke::server {

// One request's jobs, whose events it passes to the request's writer. Destroying it cancels them.
class Generation {
 public:
  // Submits the jobs, or throws. `translation` must outlive it.
  Generation(Translation& translation, Prompter& prompter, Service& service);

  // Passes on the events that have come, waiting up to `timeout` for one. Throws an ApiError if a job fails.
  void advance(Seconds timeout);
  void keep_alive();
  void fail(const ApiError& error);

  bool has_ended() const { return has_ended_; }
  std::optional<double> seconds_to_first_token() const { return first_token_s_; }
  // For the log: the counts, the speed and how the reply ended.
  std::string summary() const;

 private:
  struct Running {
    std::unique_ptr<Job> job;  // Null once the choice has ended.
    std::shared_ptr<const GrammarConstraint> constraint;
    Choice choice;
    bool counts_prompt;  // It is the first of a prompt's copies.
    event::Progress progress;
  };

  void take(Running& running, const Event& event);
  void begin();
  Usage usage() const;

  ReplyWriter& writer_;
  std::list<Running> choices_;
  size_t prompt_tokens_ = 0;
  bool has_begun_ = false, has_ended_ = false;
  Clock::time_point start_ = Clock::now();
  std::optional<double> first_token_s_;
};

}  // namespace yoke::server

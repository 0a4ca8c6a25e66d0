#include "server/generation.h"

#include <algorithm>
#include <array>

namespace yoke::server {

Generation::Generation(Translation& translation, Prompter& prompter, Service& service) : writer_(*translation.writer) {
  ApiRequest& request = translation.request;
  const std::vector<Prompt> prompts = prompter.make_prompts(request, service.context());
  for (const Prompt& prompt : prompts) {
    prompt_tokens_ += prompt.tokens.size();
    for (size_t copy = 0; copy < request.copies; ++copy) {
      Request order = request.settings;
      order.prompt = prompt.tokens;
      order.branch_points = prompt.branch_points;
      order.max_tokens = std::clamp<size_t>(order.max_tokens, 1, service.context());
      order.sampling.seed += copy;
      const std::shared_ptr<GrammarConstraint> constraint = prompter.make_constraint(prompt, order);
      order.constraint = constraint;
      choices_.push_back({service.submit(std::move(order)), constraint,
                          Choice(choices_.size(), prompt, request, prompter, writer_), copy == 0});
    }
  }
}

void Generation::advance(Seconds timeout) {
  // The choices of a batch move in step, so it is enough to wait for one of them.
  for (Running& running : choices_) {
    while (running.job) {
      const std::optional<Event> event = running.job->next(std::exchange(timeout, {}));
      if (!event) break;
      take(running, *event);
    }
  }
  if (std::ranges::any_of(choices_, [](const Running& running) { return running.job != nullptr; })) return;
  begin();
  writer_.end(usage());
  has_ended_ = true;
}

void Generation::keep_alive() {
  begin();
  size_t tokens_read = 0;
  for (const Running& running : choices_) tokens_read += running.counts_prompt ? running.progress.done : 0;
  writer_.keep_alive(first_token_s_ ? prompt_tokens_ : tokens_read, prompt_tokens_);
}

void Generation::fail(const ApiError& error) {
  begin();
  writer_.fail(error);
  has_ended_ = true;
}

std::string Generation::summary() const {
  constexpr std::array kReasons = {"stop token", "stop string", "tool calls", "token limit", "end of the context"};
  const Usage counts = usage();
  std::string line =
      fmt::format("{} prompt tokens ({} cached), {} generated", counts.prompt, counts.cached, counts.generated);
  if (first_token_s_) line += fmt::format(", the first after {:.2f} s", *first_token_s_);
  if (first_token_s_ && counts.generated > 1) {
    line += fmt::format(", {:.1f} a second",
                        static_cast<double>(counts.generated - 1) / (seconds_since(start_) - *first_token_s_));
  }
  if (choices_.size() != 1) return line;
  const std::optional<Ending>& ending = choices_.front().choice.ending();
  return ending ? fmt::format("{}, {}", line, kReasons.at(static_cast<size_t>(ending->reason))) : line;
}

void Generation::take(Running& running, const Event& event) {
  if (const auto* failed = std::get_if<event::Failed>(&event)) {
    throw failed->is_outage ? ApiError(503, "service_unavailable", failed->message)
                            : ApiError(500, "server_error", failed->message);
  }
  if (const auto* progress = std::get_if<event::Progress>(&event)) {
    running.progress = *progress;
    return begin();
  }
  begin();
  if (const auto* token = std::get_if<event::Token>(&event)) {
    if (!first_token_s_) first_token_s_ = seconds_since(start_);
    const size_t earlier = running.choice.generated_tokens();
    if (running.constraint && running.constraint->ends_after(earlier)) {
      running.choice.finish({.reason = FinishReason::stop, .samples = earlier + 1});
    } else {
      running.choice.add(*token);
    }
  } else {
    const auto& finished = std::get<event::Finished>(event);
    if (finished.reason == FinishReason::cancelled) {
      throw ApiError(503, "service_unavailable", "the server shut down before the reply was finished");
    }
    running.progress.cached = finished.cached_tokens;
    running.choice.finish(finished);
  }
  if (running.choice.ending()) running.job.reset();
}

// Put off until there is something to say, by when the cached tokens are usually known.
void Generation::begin() {
  if (!std::exchange(has_begun_, true)) writer_.begin(usage());
}

Usage Generation::usage() const {
  Usage sum{.prompt = prompt_tokens_};
  for (const Running& running : choices_) {
    sum.cached += running.counts_prompt ? running.progress.cached : 0;
    sum.generated += running.choice.generated_tokens();
    sum.reasoning += running.choice.reasoning_tokens();
  }
  return sum;
}

}  // namespace yoke::server

#include "engine/engine.h"

namespace yoke {

Engine::Engine(Deployment deployment)
    : deployment_(std::move(deployment)),
      scheduler_(deployment_.limits, widest_window(deployment_.costs), has_recurrent_state(deployment_.costs)),
      cluster_(deployment_) {}

// Left by a call that ended in an exception, such as one from its callback.
void Engine::discard_steps_in_flight() {
  while (cluster_.steps_in_flight() != 0) cluster_.next_result();
}

std::vector<Completion> Engine::generate(std::span<const Request> requests, const Scheduler::OnToken& on_token) {
  for (const Request& request : requests) {
    request.check(deployment_.shape.vocabulary);
    deployment_.require_context(request.prompt.size(), "the prompt");
  }
  discard_steps_in_flight();
  scheduler_.begin(requests);
  while (true) {
    if (cancelled_) scheduler_.cancel();
    while (has_room_for_a_step()) {
      std::optional<Step> step = scheduler_.next_step();
      if (!step) break;
      cluster_.submit(*std::move(step));
    }
    if (cluster_.steps_in_flight() == 0) return scheduler_.completions();
    scheduler_.accept(cluster_.next_result(), on_token);
  }
}

void Engine::score(const std::vector<TokenId>& tokens, const OnLogits& on_logits) {
  const size_t vocabulary = deployment_.shape.vocabulary;
  check_tokens(tokens, vocabulary);
  deployment_.require_context(tokens.size(), "the text");
  discard_steps_in_flight();
  for (size_t sent = 0, scored = 0; scored < tokens.size();) {
    while (sent < tokens.size() && has_room_for_a_step()) {
      Step step = scheduler_.scoring_step(tokens, sent);
      sent += step.sequences[0].tokens.size();
      cluster_.submit(std::move(step));
    }
    const StepResult result = cluster_.next_result();
    for (size_t first = 0; first < result.logits.size(); first += vocabulary) {
      on_logits(scored++, std::span(result.logits).subspan(first, vocabulary));
    }
  }
}

}  // namespace yoke

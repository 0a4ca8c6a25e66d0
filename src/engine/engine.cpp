#include "engine/engine.h"

#include "base/clock.h"
#include "engine/cache/identity.h"

namespace yoke {
namespace {

void record_sample(Completion& completion, double seconds) {
  completion.last_sample_s = seconds;
  if (completion.samples++ == 0) completion.first_sample_s = seconds;
}

}  // namespace

Engine::Engine(Deployment deployment)
    : deployment_(std::move(deployment)),
      scheduler_(deployment_.limits, cache_traits(deployment_), deployment_.shape.vocabulary,
                 deployment_.plan.stages.size()),
      cluster_(deployment_) {}

bool Engine::submit_steps() {
  while (std::optional<Step> step = scheduler_.next_step()) cluster_.submit(*std::move(step));
  return cluster_.steps_in_flight() != 0;
}

// Left by a call that ended in an exception, such as one from its callback.
void Engine::abandon_requests() {
  scheduler_.cancel_all();
  while (cluster_.steps_in_flight() != 0) await_result();
  scheduler_.take_events();
}

std::vector<Completion> Engine::generate(std::span<const Request> requests, const OnToken& on_token) {
  for (const Request& request : requests) {
    request.check(deployment_.shape.vocabulary);
    deployment_.require_context(request.prompt.size(), "the prompt");
  }
  abandon_requests();
  scheduler_.put_prompts_first(true);
  const Clock::time_point start = Clock::now();
  std::map<RequestId, size_t> indices;
  for (const Request& request : requests) indices.emplace(scheduler_.add(request), indices.size());

  std::vector<Completion> completions(requests.size());
  for (bool is_working = true; is_working;) {
    if (cancelled_) scheduler_.cancel_all();
    is_working = submit_steps();
    if (is_working) await_result();
    for (const auto& [id, event] : scheduler_.take_events()) {
      Completion& completion = completions[indices.at(id)];
      if (const auto* token = std::get_if<event::Token>(&event)) {
        record_sample(completion, seconds_since(start));
        completion.tokens.push_back(token->id);
        if (on_token && !on_token(indices.at(id), token->id)) {
          completion.finish_reason = FinishReason::cancelled;
          scheduler_.cancel(id);
        }
      } else if (const auto* finished = std::get_if<event::Finished>(&event)) {
        if (finished->reason == FinishReason::stop) record_sample(completion, seconds_since(start));
        if (completion.finish_reason != FinishReason::cancelled) completion.finish_reason = finished->reason;
        completion.cached_tokens = finished->cached_tokens;
      } else if (const auto* failed = std::get_if<event::Failed>(&event)) {
        throw Error(failed->message);
      }
    }
  }
  return completions;
}

void Engine::score(const std::vector<TokenId>& tokens, const OnLogits& on_logits) {
  const size_t vocabulary = deployment_.shape.vocabulary;
  check_tokens(tokens, vocabulary);
  deployment_.require_context(tokens.size(), "the text");
  abandon_requests();
  if (!tokens.empty()) scheduler_.add({.prompt = tokens, .reuse_cache = false}, Output::logits);
  for (size_t scored = 0; submit_steps();) {
    StepResult result = cluster_.next_result();
    const std::vector<float> logits = std::exchange(result.logits, {});
    scheduler_.accept(std::move(result));
    for (size_t first = 0; first < logits.size(); first += vocabulary) {
      on_logits(scored++, std::span(logits).subspan(first, vocabulary));
    }
  }
}

}  // namespace yoke

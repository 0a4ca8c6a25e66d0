#include "engine/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/progress.h"
#include "engine/cache/identity.h"

namespace yoke {
namespace {

void record_sample(Completion& completion, double seconds) {
  completion.last_sample_s = seconds;
  if (completion.samples++ == 0) completion.first_sample_s = seconds;
}

// Of a lone request. It ends before the first token is printed.
class PromptProgress {
 public:
  PromptProgress(bool is_shown, size_t tokens) : tokens_(tokens) {
    if (is_shown) bar_.emplace("Reading the prompt", tokens, ProgressUnit::tokens);
  }

  void note(const Event& event) {
    if (!bar_) return;
    if (const auto* progress = std::get_if<event::Progress>(&event)) {
      bar_->jump_to(std::max<uint64_t>(bar_->done(), progress->cached));
      if (progress->done > bar_->done()) bar_->advance(progress->done - bar_->done());
      return;
    }
    const auto* finished = std::get_if<event::Finished>(&event);
    if (!is_last(event) || (finished != nullptr && finished->reason != FinishReason::cancelled)) bar_->jump_to(tokens_);
    bar_.reset();
  }

 private:
  size_t tokens_;
  std::optional<ProgressBar> bar_;
};

GuessSources guess_sources(const Deployment& deployment) {
  using Mode = Speculation::Mode;
  const auto [mode, fixed_guesses] = deployment.options.speculation;
  const bool has_drafter = deployment.loads.back().share.drafter != DrafterKind::none;
  const bool looks_up = mode == Mode::lookup || (mode == Mode::automatic && (fixed_guesses == 0 || !has_drafter));
  return {looks_up, has_drafter, fixed_guesses != 0};
}

}  // namespace

Engine::Engine(Deployment planned)
    : cluster_(std::move(planned)),
      scheduler_(cluster_.first_deployment().limits, cache_traits(cluster_.first_deployment()),
                 deployment().shape.vocabulary, cluster_.first_deployment().plan.stages.size()) {
  restart_scheduler();  // A node may have been lost during the load.
}

void Engine::restart_scheduler() {
  scheduler_.restart(deployment().limits, cache_traits(deployment()), deployment().plan.stages.size());
  scheduler_.speculate(guess_sources(deployment()));
}

std::vector<Report> Engine::reports(const AskReport& request) {
  constexpr size_t kMostAttempts = 3;
  for (size_t attempt = 1;; ++attempt) {
    tend(false);
    if (const std::optional<std::string>& outage = cluster_.outage()) throw Error(*outage);
    try {
      std::vector<Report> all = cluster_.reports(request);
      if (request.action == AskReport::Action::open_account) open_account_ = request;
      if (request.action == AskReport::Action::close_account) open_account_.reset();
      return all;
    } catch (const Disruption&) {
      if (attempt == kMostAttempts) throw;
    }
  }
}

void Engine::keep_on_disk(std::filesystem::path folder, uint64_t most_bytes) {
  cache_folder_ = std::move(folder);
  cache_folder_bytes_ = most_bytes;
  open_cache_folder();
}

void Engine::open_cache_folder() {
  if (cache_folder_.empty()) return;
  scheduler_.keep_on_disk(
      disk_cache_options(deployment(), cluster_.first_reports(), cache_folder_, cache_folder_bytes_));
}

bool Engine::submit_steps() {
  if (const std::optional<std::string>& outage = cluster_.outage()) {
    scheduler_.fail_all(*outage);
    return false;
  }
  while (std::optional<Step> step = scheduler_.next_step()) cluster_.submit(*std::move(step));
  return cluster_.steps_in_flight() != 0;
}

std::optional<StepResult> Engine::next_result() {
  try {
    return cluster_.next_result();
  } catch (const Disruption&) {
    recover();
    return std::nullopt;
  }
}

void Engine::await_result() {
  if (std::optional<StepResult> result = next_result()) scheduler_.accept(*std::move(result));
}

void Engine::tend(bool is_quiet) {
  if (cluster_.needs_mending(is_quiet)) recover();
}

void Engine::recover() {
  scheduler_.interrupt(cluster_.mend());
  if (cluster_.outage()) return;
  restart_scheduler();
  try {
    open_cache_folder();
  } catch (const std::exception& error) {
    log("warning: going on without the cache folder: {}", error.what());
  }
  try {
    if (open_account_) cluster_.reports(*open_account_);  // The ranks have lost theirs.
  } catch (const Disruption&) {
    // The next wait throws it again.
  }
}

// A call that ended in an exception, such as one from its callback, may have left requests.
void Engine::prepare() {
  scheduler_.cancel_all();
  while (cluster_.steps_in_flight() != 0) await_result();
  tend(true);
  scheduler_.take_events();
}

std::vector<Completion> Engine::generate(std::span<const Request> requests, const OnToken& on_token) {
  prepare();
  for (const Request& request : requests) {
    request.check(deployment().shape.vocabulary);
    deployment().require_context(request.prompt.size(), "the prompt");
  }
  scheduler_.put_prompts_first(true);
  const Clock::time_point start = Clock::now();
  std::map<RequestId, size_t> indices;
  for (const Request& request : requests) indices.emplace(scheduler_.add(request), indices.size());

  std::vector<Completion> completions(requests.size());
  PromptProgress progress(shows_progress_ && requests.size() == 1, requests.empty() ? 0 : requests[0].prompt.size());
  for (bool is_working = true; is_working;) {
    if (cancelled_) scheduler_.cancel_all();
    is_working = submit_steps();
    if (is_working) await_result();
    for (const auto& [id, event] : scheduler_.take_events()) {
      progress.note(event);
      Completion& completion = completions[indices.at(id)];
      if (const auto* token = std::get_if<event::Token>(&event)) {
        if (completion.finish_reason == FinishReason::cancelled) continue;  // One Step may give several.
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
        completion.guesses = finished->guesses;
      } else if (const auto* failed = std::get_if<event::Failed>(&event)) {
        throw Error(failed->message);
      }
    }
  }
  return completions;
}

void Engine::score(const std::vector<TokenId>& tokens, const OnLogits& on_logits) {
  const size_t vocabulary = deployment().shape.vocabulary;
  check_tokens(tokens, vocabulary);
  prepare();
  deployment().require_context(tokens.size(), "the text");
  if (!tokens.empty()) scheduler_.add({.prompt = tokens, .reuse_cache = false}, Output::logits);
  PromptProgress progress(shows_progress_, tokens.size());
  const auto take_events = [&] {
    for (const auto& [id, event] : scheduler_.take_events()) {
      progress.note(event);
      if (const auto* failed = std::get_if<event::Failed>(&event)) throw Error(failed->message);
    }
  };
  for (size_t scored = 0, row = 0; submit_steps(); take_events()) {
    std::optional<StepResult> result = next_result();
    if (!result) {
      row = 0;  // The replay repeats those that were scored.
      continue;
    }
    const std::vector<float> logits = std::exchange(result->logits, {});
    scheduler_.accept(*std::move(result));
    for (size_t first = 0; first < logits.size(); first += vocabulary) {
      if (row++ == scored) on_logits(scored++, std::span(logits).subspan(first, vocabulary));
    }
  }
  take_events();
}

}  // namespace yoke

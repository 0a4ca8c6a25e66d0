// The real server over a model that says what a test tells it to.
//
//   server_driver MODEL_FOLDER EXCHANGE_FOLDER CONTEXT [YOKE_PROGRAM NODES]
//
// Each request takes the next line of script.jsonl in the exchange folder, or else replies "OK". A line may have:
//   text        the reply, which must pass the request's grammar
//   queue_s     seconds before the request starts; prefill_s, then before its first token; token_s, for each token
//   cached      how many tokens of the prompt count as cached
//   failure     the message with which the request fails at the end of its text
// What the server asked for, and each cancellation, is appended to record.jsonl.
//
// With NODES, the real engine runs on so many and is steered into each text. The other settings then do nothing.
#include <atomic>
#include <fstream>
#include <iostream>
#include <mutex>
#include <thread>

#include "base/json.h"
#include "cluster/deployment.h"
#include "engine/engine.h"
#include "server/model_defaults.h"
#include "server/server.h"

namespace yoke {
namespace {

class Exchange {
 public:
  explicit Exchange(const std::filesystem::path& folder)
      : script_(folder / "script.jsonl"), record_(folder / "record.jsonl") {}

  Json next_line() {
    const std::scoped_lock lock(mutex_);
    script_.clear();
    std::string line;
    return std::getline(script_, line) ? parse_json(line, "the script") : Json::object();
  }

  void record(const Json& entry) {
    const std::scoped_lock lock(mutex_);
    record_ << dump_json(entry) << '\n' << std::flush;
  }

  std::atomic<size_t> live_jobs = 0;
  std::atomic<bool> is_closed = false;

 private:
  std::mutex mutex_;
  std::ifstream script_;
  std::ofstream record_;
};

class ScriptedJob final : public Job {
 public:
  ScriptedJob(Exchange& exchange, Request request, const Tokenizer& tokenizer, size_t vocabulary)
      : exchange_(exchange),
        request_(std::move(request)),
        script_(exchange.next_line()),
        tokens_(tokenizer.encode(script_.value("text", "OK"))),
        vocabulary_(vocabulary) {
    ++exchange_.live_jobs;
    delay("queue_s");
  }
  ScriptedJob(const ScriptedJob&) = delete;
  ScriptedJob& operator=(const ScriptedJob&) = delete;
  ~ScriptedJob() override {  // NOLINT(bugprone-exception-escape)
    if (!has_ended_) exchange_.record({{"cancelled_after", sent_}});
    --exchange_.live_jobs;
  }

  std::optional<Event> next(Seconds timeout) override {
    if (is_cancelled_ || exchange_.is_closed) return finish(FinishReason::cancelled, 0);
    std::this_thread::sleep_for(std::min<Seconds>(timeout, due_ - Clock::now()));
    if (Clock::now() < due_) return std::nullopt;
    if (!std::exchange(has_started_, true)) {
      delay("prefill_s");
      return event::Progress{cached(), cached()};
    }
    delay("token_s");
    if (sent_ == request_.max_tokens) return finish(FinishReason::length, 0);
    if (sent_ == tokens_.size() && script_.contains("failure")) return fail(script_["failure"]);
    const TokenId token = sent_ < tokens_.size() ? tokens_[sent_] : request_.stop_tokens.at(0);
    if (!is_allowed(token)) return fail(fmt::format("the grammar forbids token {} of the script", sent_));
    if (sent_ == tokens_.size()) return finish(FinishReason::stop, 1);
    if (request_.constraint) request_.constraint->accept(token);
    ++sent_;
    if (!request_.top_logprobs) return event::Token{token};
    const float logprob = -static_cast<float>(sent_);
    return event::Token{token, Logprobs{logprob, {*request_.top_logprobs, {token, logprob}}}};
  }

  void cancel() override { is_cancelled_ = true; }

 private:
  size_t cached() const { return script_.value("cached", size_t{0}); }
  void delay(const char* key) { due_ += std::chrono::duration_cast<Clock::duration>(Seconds(script_.value(key, 0.0))); }

  bool is_allowed(TokenId token) const {
    std::vector<uint32_t> mask((vocabulary_ + 31) / 32);
    return !request_.constraint || !request_.constraint->fill_mask(mask) || (mask[token / 32] >> token % 32 & 1) != 0;
  }

  Event finish(FinishReason reason, size_t stop_tokens) {
    has_ended_ = true;
    return event::Finished{reason, cached(), sent_ + stop_tokens};
  }

  Event fail(std::string message) {
    has_ended_ = true;
    return event::Failed{std::move(message)};
  }

  Exchange& exchange_;
  Request request_;
  Json script_;
  std::vector<TokenId> tokens_;
  size_t vocabulary_, sent_ = 0;
  Clock::time_point due_ = Clock::now();
  bool has_started_ = false, has_ended_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

// Allows only the next of its tokens.
class Steering final : public Constraint {
 public:
  explicit Steering(std::vector<TokenId> tokens) : tokens_(std::move(tokens)) {}

  bool fill_mask(std::span<uint32_t> mask) override {
    mask[tokens_.at(next_) / 32] = uint32_t{1} << tokens_.at(next_) % 32;
    return true;
  }

  void accept(TokenId /*token*/) override { ++next_; }
  void roll_back(size_t count) override { next_ -= count; }

 private:
  std::vector<TokenId> tokens_;
  size_t next_ = 0;
};

class ScriptedService final : public Service {
 public:
  ScriptedService(const std::filesystem::path& folder, Tokenizer tokenizer, Deployment deployment)
      : exchange_(folder), tokenizer_(std::move(tokenizer)), deployment_(std::move(deployment)) {
    if (!deployment_.loads.empty()) engine_ = start_service(std::make_unique<Engine>(deployment_));
  }

  std::unique_ptr<Job> submit(Request request) override {
    request.check(vocabulary());
    std::string prompt;
    for (const TokenId token : request.prompt) prompt += tokenizer_.bytes_of(token);
    const Sampling& sampling = request.sampling;
    exchange_.record({{"prompt", prompt},
                      {"tokens", request.prompt},
                      {"branch_points", request.branch_points},
                      {"max_tokens", request.max_tokens},
                      {"is_constrained", request.constraint != nullptr},
                      {"temperature", sampling.temperature},
                      {"top_k", sampling.top_k},
                      {"top_p", sampling.top_p},
                      {"repetition_penalty", sampling.repetition_penalty},
                      {"penalty_context", request.penalty_context},
                      {"logit_bias", sampling.logit_bias},
                      {"seed", sampling.seed}});
    if (!engine_) return std::make_unique<ScriptedJob>(exchange_, std::move(request), tokenizer_, vocabulary());
    std::vector<TokenId> reply = tokenizer_.encode(exchange_.next_line().value("text", "OK"));
    reply.push_back(request.stop_tokens.at(0));
    request.constraint = std::make_shared<Steering>(std::move(reply));
    return engine_->submit(std::move(request));
  }

  size_t context() const override { return deployment_.limits.context; }
  size_t vocabulary() const override { return deployment_.shape.vocabulary; }
  ClusterStatus status() const override {
    return status_of(std::make_shared<Deployment>(deployment_), ClusterStatus::Member::State::ready);
  }
  std::optional<std::string> outage() const override { return std::nullopt; }
  Counters counters() const override { return {.running_requests = exchange_.live_jobs}; }

  void drain(Seconds patience) override {
    const Clock::time_point start = Clock::now();
    while (exchange_.live_jobs != 0 && Clock::now() - start < patience) std::this_thread::sleep_for(Seconds(0.01));
    exchange_.is_closed = true;
  }

 private:
  Exchange exchange_;
  Tokenizer tokenizer_;
  Deployment deployment_;
  std::unique_ptr<Service> engine_;
};

void serve(const std::string& model, const std::string& exchange, size_t context, const ClusterOptions* cluster) {
  const ModelSource source = locate_model(model, true);
  const ModelText text(source);
  Deployment deployment;
  deployment.shape.vocabulary = text.tokenizer().size();
  deployment.limits.context = context;
  if (cluster != nullptr) deployment = plan_deployment(source, *cluster, serving_workload(context));
  server::Server server({.port = 0, .defaults = server::model_defaults(source, text), .keep_alive = Seconds(0.2)}, text,
                        deployment);
  server.run(std::make_unique<ScriptedService>(exchange, text.tokenizer(), deployment), [](const std::string& url) {
    std::cout << url << '\n' << std::flush;
  });
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  try {
    if (argc != 4 && argc != 6)
      yoke::fail("usage: server_driver MODEL_FOLDER EXCHANGE_FOLDER CONTEXT [YOKE_PROGRAM NODES]");
    yoke::ClusterOptions cluster{.devices = {"cpu"}, .threads = 1};
    if (argc == 6) {
      cluster.rank_program = argv[4];
      cluster.layout.nodes = std::stoul(argv[5]);
    }
    yoke::serve(argv[1], argv[2], std::stoul(argv[3]), argc == 6 ? &cluster : nullptr);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

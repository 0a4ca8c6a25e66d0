// The service on real models with random weights: one node and two, in both layouts.
#include "engine/service.h"

#include <csignal>
#include <fstream>
#include <thread>

#include "base/platform.h"
#include "cluster/devices.h"
#include "engine/engine.h"
#include "oracle/dice.h"
#include "oracle/failure.h"
#include "unit/engine/tokens.h"
#include "unit/scratch_folder.h"

namespace yoke {
namespace {

constexpr size_t kVocabulary = 211, kHeader = 16;
constexpr Seconds kPatience{60};

struct Variant {
  std::string name, config;
  Layout layout;
  std::string device = "cpu";
};

void PrintTo(const Variant& variant, std::ostream* out) {
  *out << variant.name;
}  // NOLINT(readability-identifier-naming)

std::vector<Variant> variants() {
  const std::string common = R"("vocab_size": 211, "num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 48,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 100000})";
  const std::vector<std::pair<std::string, std::string>> models = {
      {"dense", R"({"model_type": "qwen3", )"},
      {"window", R"({"model_type": "mistral", "sliding_window": 70,
          "layer_types": ["sliding_attention", "full_attention"], )"},
      {"hybrid", R"({"model_type": "qwen3_5_text", "full_attention_interval": 2, "linear_num_key_heads": 2,
          "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
          "linear_conv_kernel_dim": 4, )"}};
  std::vector<Variant> all;
  for (const auto& [name, config] : models) {
    all.push_back({name, config + common, {1, 1}});
    all.push_back({name + "_tensor", config + common, {2, 1}});
    all.push_back({name + "_pipeline", config + common, {2, 2}});
  }
  return all;
}

std::unique_ptr<Engine> load(const Variant& variant, const Workload& workload, size_t pages = 0) {
  const ClusterOptions options{.layout = variant.layout,
                               .devices = {variant.device},
                               .threads = 1,
                               .precise = true,
                               .rank_program = current_executable().parent_path().parent_path() / "yoke"};
  Deployment deployment = plan_deployment(
      {.config_name = "config.json", .config_text = variant.config, .random_weights = true}, options, workload);
  if (pages != 0) deployment.limits.pages[0] = pages;
  for (Load& each : deployment.loads) each.options.limits = deployment.limits, each.options.cores.clear();
  return std::make_unique<Engine>(std::move(deployment));
}

struct Answer {
  Tokens tokens;
  std::vector<float> logprobs;
  event::Finished end;
};

Answer collect(Job& job) {
  Answer answer;
  while (const std::optional<Event> event = job.next(kPatience)) {
    if (const auto* failed = std::get_if<event::Failed>(&*event)) throw Error(failed->message);
    if (const auto* token = std::get_if<event::Token>(&*event)) {
      answer.tokens.push_back(token->id);
      if (token->logprobs) answer.logprobs.push_back(token->logprobs->sampled);
    } else if (const auto* finished = std::get_if<event::Finished>(&*event)) {
      answer.end = *finished;
      return answer;
    }
  }
  fail("the request did not end");
}

// A random model barely heeds distant tokens when it picks one, but its log-probabilities show any wrong key.
Request request_for(Tokens prompt, size_t count = 12) {
  return {
      .prompt = std::move(prompt), .max_tokens = count, .sampling = {.temperature = 1, .seed = 5}, .top_logprobs = 0};
}

class Served : public testing::TestWithParam<Variant> {
 public:
  void start(const ServiceOptions& options = {}, size_t pages = 0) {
    service.reset();
    Workload workload = serving_workload(pages == 0 ? 4096 : pages * kPageTokens, 4);
    workload.step_tokens = 96;
    service = start_service(load(GetParam(), workload, pages), options);
  }

  Tokens text(size_t count) {
    Tokens tokens(count);
    for (TokenId& token : tokens) token = static_cast<TokenId>(dice.below(kVocabulary));
    return tokens;
  }

  // Against the request alone, on one node that has cached nothing.
  void expect_like_cold(Request request, const Answer& answer) {
    if (!cold) cold = start_service(load({"", GetParam().config}, {.max_context = 4096}));
    request.reuse_cache = false;
    const Answer expected = collect(*cold->submit(request));
    EXPECT_EQ(answer.tokens, expected.tokens);
    EXPECT_THAT(answer.logprobs, testing::Pointwise(testing::FloatNear(1e-4F), expected.logprobs));
  }

  // Returns how many tokens of the prompt were computed.
  size_t ask(const Tokens& prompt) {
    const uint64_t before = service->counters().prefilled_tokens;
    const Answer answer = collect(*service->submit(request_for(prompt)));
    expect_like_cold(request_for(prompt), answer);
    reply = answer.tokens;
    EXPECT_EQ(service->counters().prefilled_tokens - before, prompt.size() - answer.end.cached_tokens);
    return prompt.size() - answer.end.cached_tokens;
  }

  std::vector<Answer> ask_together(const std::vector<Request>& requests) {
    std::vector<std::unique_ptr<Job>> jobs(requests.size());
    std::vector<Answer> answers(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) jobs[i] = service->submit(requests[i]);
    for (size_t i = 0; i < requests.size(); ++i) answers[i] = collect(*jobs[i]);
    for (size_t i = 0; i < requests.size(); ++i) expect_like_cold(requests[i], answers[i]);
    return answers;
  }

  Dice dice;
  const ScratchFolder folder;
  std::unique_ptr<Service> service, cold;
  Tokens reply;
};

std::string name_of(const testing::TestParamInfo<Variant>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(Cpu, Served, testing::ValuesIn(variants()), name_of);

TEST_P(Served, EachOfTenTurnsComputesItsNewTokensAndABoundedTail) {
  start();
  Tokens prompt = text(300);
  EXPECT_EQ(ask(prompt), 300);
  for (int turn = 1; turn < 10; ++turn) {
    const Tokens last = reply;
    if (turn % 2 == 0) ask(text(40));  // A request for a title.
    if (turn % 3 == 0) {
      EXPECT_EQ(ask(prompt = prompt + last + text(30)), 31);
    } else if (turn % 3 == 1) {  // A tool call comes back with its arguments in another order.
      EXPECT_LE(ask(prompt = prompt + without_last(last, 5) + text(30)), kHeader + 7 + 30);
    } else {  // The reasoning is dropped, with the tag that opened it.
      EXPECT_LE(ask(prompt = without_last(prompt, 2) + text(30)), kHeader + 30);
    }
  }
}

TEST_P(Served, BatchedEqualsUnbatched) {
  start();
  const Tokens system = text(200);
  std::vector<Request> requests;
  for (size_t i = 0; i < 7; ++i) {
    Request& request =
        requests.emplace_back(request_for((i % 2 == 0 ? system : Tokens()) + text(1 + 37 * i), 9 + 5 * i));
    request.sampling = {.repetition_penalty = i == 3 ? 2.F : 1.F, .temperature = i % 3 == 0 ? 0.F : 1.F, .seed = i};
  }
  ask_together(requests);
  // One that arrives after the first has been read finds the snapshot before that prompt's last tokens.
  EXPECT_GE(service->counters().cached_tokens, 3 * (system.size() - kHeader));
}

TEST_P(Served, FourConversationsGrowWithinASmallBudget) {
  start({}, 10);
  std::vector<Request> requests(4, request_for({}, 130));
  for (int turn = 0; turn < 2; ++turn) {
    for (Request& request : requests) request.prompt = request.prompt + text(60);
    const std::vector<Answer> answers = ask_together(requests);
    for (size_t i = 0; i < 4; ++i) requests[i].prompt = requests[i].prompt + answers[i].tokens;
  }
  EXPECT_GT(service->counters().preemptions, 0);
  EXPECT_GT(service->counters().evictions, 0);
  EXPECT_EQ(service->context(), 640);
  EXPECT_THROW(service->submit(request_for(text(641))), PromptTooLong);
}

// Stops the engine's thread where the test wants it, until it is opened.
struct Gate : Constraint {
  bool fill_mask(std::span<uint32_t> /*mask*/) override { return false; }
  void accept(TokenId /*token*/) override {
    if (++tokens != stops_at) return;
    is_reached = true;
    is_reached.notify_all();
    is_open.wait(false);
  }
  void roll_back(size_t count) override { tokens -= count; }
  void open() {
    is_open = true;
    is_open.notify_all();
  }

  size_t tokens = 0, stops_at = 1;
  std::atomic<bool> is_reached = false, is_open = false;
};

TEST_P(Served, ARetryResumesFromTheProgressOfTheRequestThatWasLeft) {
  start();
  const auto first = std::make_shared<Gate>(), second = std::make_shared<Gate>();
  const auto opener = service->submit({.prompt = {1}, .max_tokens = 1, .constraint = first});
  first->is_reached.wait(false);
  second->stops_at = 4;
  const auto pacer = service->submit({.prompt = {2}, .max_tokens = 4, .constraint = second});
  const Tokens prompt = text(1000);
  auto left = service->submit(request_for(prompt));
  first->open();
  second->is_reached.wait(false);
  left.reset();
  second->open();
  while (service->counters().cancelled_requests == 0) std::this_thread::yield();
  EXPECT_THAT(ask(prompt), testing::AllOf(testing::Gt(400), testing::Lt(800)));
  EXPECT_EQ(service->counters().prefilled_tokens, 1002);
}

TEST_P(Served, TheCacheSurvivesARestartAndADamagedFile) {
  const Tokens prompt = text(400);
  start({.cache_folder = folder.path});
  ask(prompt);
  const Tokens next = prompt + reply + text(20);
  start({.cache_folder = folder.path});
  EXPECT_EQ(ask(next), 21);

  service.reset();
  for (const auto& file : folder.files(".kv-page")) {  // The last rank's part.
    std::fstream(file).seekp(-40, std::ios::end) << "damage";
  }
  start({.cache_folder = folder.path});
  EXPECT_EQ(ask(next), next.size());
}

class ServedOnce : public Served {};
INSTANTIATE_TEST_SUITE_P(Cpu, ServedOnce, testing::Values(variants()[1]), name_of);

TEST_P(ServedOnce, AFullQueueRefusesAndDrainingFinishesTheRest) {
  start({.queue_limit = 2});
  const auto gate = std::make_shared<Gate>();
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.push_back(service->submit({.prompt = {1}, .max_tokens = 50, .constraint = gate}));
  gate->is_reached.wait(false);
  while (jobs.size() < 4 + 2) jobs.push_back(service->submit(request_for(text(9), 50)));
  EXPECT_THROW(service->submit(request_for({1})), QueueFull);
  EXPECT_USAGE_ERROR(service->submit(request_for({kVocabulary})), "token id 211");
  EXPECT_FALSE(jobs.back()->next(Seconds(0.01)));
  EXPECT_FALSE(service->outage());
  gate->open();
  service->drain(kPatience);
  EXPECT_TRUE(service->outage());
  EXPECT_THROW(service->submit(request_for({1})), Unavailable);
  EXPECT_EQ(service->counters().refused_requests, 2);
  service.reset();
  for (const auto& job : jobs) EXPECT_EQ(collect(*job).tokens.size(), 50);
}

TEST_P(ServedOnce, ARequestThatFailsOrIsCancelledHarmsNoOther) {
  start();
  Request forbidden = request_for(text(9));
  for (TokenId token = 0; token < TokenId{kVocabulary}; ++token)
    forbidden.sampling.logit_bias.emplace_back(token, -HUGE_VALF);
  const auto endless = service->submit(request_for(text(9), 4000)), failing = service->submit(forbidden);
  endless->cancel();
  ask_together({request_for(text(9))});
  EXPECT_FAILURE(collect(*failing), "forbids every token");
  EXPECT_EQ(collect(*endless).end.reason, FinishReason::cancelled);
  EXPECT_FALSE(service->outage());
}

// The ranks are this process's only children.
void kill_a_rank() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (pid_t child = 0; std::ifstream(thread.path() / "children") >> child) return void(kill(child, SIGKILL));
  }
  fail("found no rank");
}

TEST_P(ServedOnce, ALostRankIsAPauseWhetherIdleOrBusy) {
  if (!std::filesystem::exists("/proc/thread-self/children")) GTEST_SKIP() << "this kernel does not list children";
  start();
  const Tokens expected = collect(*service->submit(request_for({2}, 30))).tokens;
  kill_a_rank();
  for (const auto begin = Clock::now(); service->status().recoveries == 0 && Clock::now() - begin < kPatience;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  EXPECT_EQ(service->status().recoveries, 1);

  const auto gate = std::make_shared<Gate>();
  Request gated = request_for({2}, 30);
  gated.constraint = gate;
  const auto running = service->submit(gated);
  gate->is_reached.wait(false);
  const auto queued = service->submit(request_for({2}, 30));
  kill_a_rank();
  gate->open();
  EXPECT_EQ(collect(*running).tokens, expected);
  EXPECT_EQ(collect(*queued).tokens, expected);
  EXPECT_EQ(service->status().recent_faults.size(), 2);
  EXPECT_FALSE(service->outage());
}

TEST_P(ServedOnce, AnotherSplitDoesNotReadTheCache) {
  const Tokens prompt = text(200);
  start({.cache_folder = folder.path});
  ask(prompt);
  service.reset();
  service = start_service(load({"", GetParam().config, {2, 2}}, serving_workload(4096)), {.cache_folder = folder.path});
  EXPECT_EQ(ask(prompt), 200);
}

class ServedByMlx : public Served {};
INSTANTIATE_TEST_SUITE_P(Mlx, ServedByMlx, testing::Values(variants()[0], variants()[3]), name_of);

TEST_P(ServedByMlx, ConversationsAreReusedAndBatched) {
  if (describe_devices().find("mlx") == std::string::npos) GTEST_SKIP() << "this build has no MLX";
  service = start_service(load({"", GetParam().config, {}, "mlx"}, serving_workload(4096, 2)));
  const Tokens prompt = text(200);
  ask(prompt);
  const Tokens answered = prompt + reply;
  ask(text(30));
  EXPECT_EQ(ask(answered + text(20)), 21);
  ask_together({request_for(answered + text(5)), request_for(answered + text(70)), request_for(text(3))});
}

}  // namespace
}  // namespace yoke

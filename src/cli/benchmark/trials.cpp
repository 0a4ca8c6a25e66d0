#include "cli/benchmark/trials.h"

#include <algorithm>
#include <cstdio>
#include <thread>

#include "base/hash.h"
#include "base/log.h"
#include "cli/io.h"

namespace yoke::cli::benchmark {
namespace {

// Random ids unless there is a real prompt, and no stop tokens, so that every run does the same work.
std::vector<Request> make_requests(Sizes sizes, size_t vocabulary, const std::vector<TokenId>& real_prompt) {
  std::vector<Request> requests(sizes.batch,
                                Request{.prompt = real_prompt, .max_tokens = sizes.generated, .reuse_cache = false});
  for (size_t i = 0; i < sizes.batch * sizes.prompt && real_prompt.empty(); ++i) {
    requests[i / sizes.prompt].prompt.push_back(static_cast<TokenId>(random_bits(0, i) % vocabulary));
  }
  return requests;
}

Trial try_trial(Engine& engine, std::span<const Request> requests, Sizes sizes, bool wants_trace) {
  engine.reports({AskReport::Action::open_account, sizes.prompt, wants_trace});
  Timing timing;
  for (const Completion& completion : engine.generate(requests)) {
    timing.ttft_s = std::max(timing.ttft_s, completion.first_sample_s);
    timing.total_s = std::max(timing.total_s, completion.last_sample_s);
    timing.guessed_tokens += static_cast<double>(completion.guesses.checked);
    timing.accepted_tokens += static_cast<double>(completion.guesses.right);
  }
  timing.prompt_tps = static_cast<double>(sizes.tokens_in(0)) / timing.ttft_s;
  if (sizes.generated > 1) {
    timing.generation_tps = static_cast<double>(sizes.tokens_in(1)) / (timing.total_s - timing.ttft_s);
  }
  return {timing, engine.reports({AskReport::Action::close_account})};
}

// One that meets a fault would count the pause and the replay.
Trial run_trial(Engine& engine, std::span<const Request> requests, Sizes sizes, bool wants_trace) {
  constexpr size_t kMostAttempts = 3;
  const Cluster& cluster = engine.cluster();
  for (size_t attempt = 0; attempt < kMostAttempts; ++attempt) {
    const auto recoveries = cluster.status().recoveries;
    Trial trial = try_trial(engine, requests, sizes, wants_trace);
    if (cluster.deployment().offered_as != cluster.first_deployment().offered_as) {
      fail("a node was lost, so the trials cannot be compared; run the benchmark again");
    }
    if (cluster.status().recoveries == recoveries) return trial;
    log("The trial met a fault, and is repeated");
  }
  fail("a trial met a fault at each of {} attempts", kMostAttempts);
}

void await_line(size_t trial) {
  log("Trial {} waits for a line of input", trial);
  for (int input = 0; input != '\n' && input != EOF;) input = std::getchar();
}

std::string format_rates(const Timing& timing, std::span<const Report> ranks) {
  const uint64_t peak = std::ranges::max_element(ranks, {}, &Report::peak_memory_bytes)->peak_memory_bytes;
  return fmt::format("prompt_tps={:.3f}, generation_tps={:.3f}, peak_memory={:.3f}", timing.prompt_tps,
                     timing.generation_tps, static_cast<double>(peak) / 1e9);
}

}  // namespace

std::array<double, kPhases + 1> Trial::boundaries() const {
  const PhaseAccount& some = ranks.front().account.phases[0];
  std::array moments{some.begin, some.end, some.end};
  for (const Report& rank : ranks) {
    const auto& [prefill, decode] = rank.account.phases;
    moments[0] = std::min(moments[0], prefill.begin);
    moments[1] = std::max(moments[1], prefill.end);
    moments[2] = std::max({moments[2], prefill.end, decode.end});
  }
  return moments;
}

std::vector<Trial> run_trials(Engine& engine, Sizes& sizes, const Method& method) {
  // A lone share embeds only its own part of the vocabulary.
  std::vector<Request> requests =
      make_requests(sizes, std::max<size_t>(engine.deployment().shape.vocabulary / method.share_of, 1), method.prompt);
  const auto print_line = [&](const std::string& line) {
    if (method.prints_lines) print(line + '\n');
  };

  for (Request& request : requests) request.reuse_cache = method.reuses_prompt;

  print_line("Running warmup..");
  if (!method.prompt.empty()) {  // Past its end a model repeats itself, which would flatter the guesses.
    Request whole = requests.front();
    whole.stop_tokens = method.stop_tokens;
    sizes.generated = engine.generate({&whole, 1}).front().samples;
    for (Request& request : requests) request.max_tokens = sizes.generated;
  }
  run_trial(engine, requests, sizes, /*wants_trace=*/false);
  print_line(fmt::format("Timing with prompt_tokens={}, generation_tokens={}, batch_size={}.", sizes.prompt,
                         sizes.generated, sizes.batch));
  std::vector<Trial> trials;
  Timing mean;
  for (size_t number = 1; number <= method.trials; ++number) {
    std::this_thread::sleep_for(std::chrono::seconds(method.delay_s));
    if (method.is_paced) await_line(number);
    const auto& [timing, ranks] =
        trials.emplace_back(run_trial(engine, requests, sizes, method.wants_trace && number == method.trials));
    print_line(fmt::format("Trial {}:  {}, total_time={:.3f}", number, format_rates(timing, ranks), timing.total_s));
    mean.prompt_tps += timing.prompt_tps / static_cast<double>(method.trials);
    mean.generation_tps += timing.generation_tps / static_cast<double>(method.trials);
  }
  print_line("Averages: " + format_rates(mean, trials.back().ranks));
  return trials;
}

}  // namespace yoke::cli::benchmark

#include <algorithm>
#include <thread>

#include "base/hash.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"

namespace yoke::cli {
namespace {

struct Sizes {
  size_t prompt = 512, generated = 1024, batch = 1;
};

// Rates are totals over the batch.
struct Trial {
  double ttft_s = 0, prompt_tps = 0, generation_tps = 0, total_s = 0;
};

// Random ids and no stop tokens, so that every run does the same work.
std::vector<Request> make_requests(Sizes sizes, size_t vocabulary) {
  std::vector<Request> requests(sizes.batch, Request{.max_tokens = sizes.generated, .reuse_cache = false});
  for (size_t i = 0; i < sizes.batch * sizes.prompt; ++i) {
    requests[i / sizes.prompt].prompt.push_back(static_cast<TokenId>(random_bits(0, i) % vocabulary));
  }
  return requests;
}

Trial run_trial(Engine& engine, std::span<const Request> requests, Sizes sizes) {
  Trial trial;
  for (const Completion& completion : engine.generate(requests)) {
    trial.ttft_s = std::max(trial.ttft_s, completion.first_sample_s);
    trial.total_s = std::max(trial.total_s, completion.last_sample_s);
  }
  trial.prompt_tps = static_cast<double>(sizes.batch * sizes.prompt) / trial.ttft_s;
  if (sizes.generated > 1) {
    trial.generation_tps = static_cast<double>(sizes.batch * (sizes.generated - 1)) / (trial.total_s - trial.ttft_s);
  }
  return trial;
}

double peak_memory_gb(const std::vector<Report>& reports) {
  return static_cast<double>(std::ranges::max(reports, {}, &Report::peak_memory_bytes).peak_memory_bytes) / 1e9;
}

// The pages and the recurrent state that a trial fills.
uint64_t cache_bytes(const ProgramCost& cost, const StepLimits& limits, Sizes sizes) {
  uint64_t bytes = sizes.batch * cost.state_bytes();
  const size_t pages = sizes.batch * divide_up(sizes.prompt + sizes.generated - 1, kPageTokens);
  for (const PagePool pool : {PagePool::full, PagePool::window}) {
    bytes += std::min(pages, limits.pages[static_cast<size_t>(pool)]) * cost.page_bytes(pool);
  }
  return bytes;
}

Json describe(const Trial& trial) {
  return {{"ttft_s", trial.ttft_s},
          {"prompt_tps", trial.prompt_tps},
          {"generation_tps", trial.generation_tps},
          {"total_s", trial.total_s}};
}

Json describe(const Trial& mean, std::span<const Trial> trials, Sizes sizes, Engine& engine) {
  const Deployment& deployment = engine.deployment();
  const std::vector<Report> reports = engine.reports();
  const auto batch = static_cast<double>(sizes.batch);
  double bytes_per_token = 0, prefill_flops = 0;
  Json nodes = Json::array();
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    const ProgramCost& cost = deployment.costs[rank];
    const Range layers = deployment.loads[rank].share.layers;
    bytes_per_token += cost.decode_bytes(sizes.prompt + sizes.generated / 2, sizes.batch) / batch;
    prefill_flops += cost.prefill_flops(sizes.prompt) * batch;
    nodes.push_back({{"rank", rank},
                     {"host", deployment.hosts[rank]},
                     {"device", reports[rank].device},
                     {"transport", reports[rank].transport},
                     {"layers", {layers.begin, layers.end}},
                     {"weight_bytes", cost.weight_bytes()},
                     {"cache_bytes", cache_bytes(cost, deployment.limits, sizes)},
                     {"peak_memory_gb", static_cast<double>(reports[rank].peak_memory_bytes) / 1e9},
                     {"bytes_sent", reports[rank].bytes_sent},
                     {"expert_bytes_sent", reports[rank].expert_bytes_sent}});
  }
  Json result = describe(mean);
  result.update({{"prompt_tokens", sizes.prompt},
                 {"generation_tokens", sizes.generated},
                 {"batch_size", sizes.batch},
                 {"bytes_per_token", bytes_per_token},
                 {"prefill_flops", prefill_flops},
                 {"peak_memory_gb", peak_memory_gb(reports)},
                 {"joules", nullptr},
                 {"peak_watts", nullptr},
                 {"trials", Json::array()},
                 {"nodes", nodes}});
  for (const Trial& trial : trials) result["trials"].push_back(describe(trial));
  return result;
}

}  // namespace

void run_benchmark(const Arguments& arguments) {
  Flags flags("benchmark", "Times prefill and decode on random tokens, after one whole run to warm up.");
  constexpr size_t kLarge = 1 << 30;
  Sizes sizes;
  size_t trial_count = 5, delay_s = 0;
  bool json = false;
  flags.add_count("-p,--prompt-tokens", sizes.prompt, 1, kLarge, "Default 512");
  flags.add_count("-g,--generation-tokens", sizes.generated, 1, kLarge, "Default 1024");
  flags.add_count("-b,--batch-size", sizes.batch, 1, 256, "Default 1");
  flags.add_count("-n,--num-trials", trial_count, 1, kLarge, "Default 5");
  flags.add_count("--delay", delay_s, 0, 86400, "Seconds to rest before each trial");
  flags.add_switch("--json", json, "Print one JSON object");
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  flags.examples("  yoke benchmark --model qwen3-0.6b --random-weights -p 512 -g 128 --nodes 2");
  if (!flags.parse(arguments)) return;

  Deployment deployment = cluster.plan(model.locate(), {.sequences = sizes.batch});
  deployment.require_context(sizes.prompt + sizes.generated - 1, "the prompt with its reply");
  const std::vector<Request> requests = make_requests(sizes, deployment.shape.vocabulary);
  const auto engine = start_engine(std::move(deployment));
  const auto print_line = [&](const std::string& line) {
    if (!json) print(line + '\n');
  };
  const auto rates = [&](const Trial& trial) {
    return fmt::format("prompt_tps={:.3f}, generation_tps={:.3f}, peak_memory={:.3f}", trial.prompt_tps,
                       trial.generation_tps, peak_memory_gb(engine->reports()));
  };

  print_line("Running warmup..");
  run_trial(*engine, requests, sizes);
  print_line(fmt::format("Timing with prompt_tokens={}, generation_tokens={}, batch_size={}.", sizes.prompt,
                         sizes.generated, sizes.batch));
  std::vector<Trial> trials;
  Trial mean;
  while (trials.size() < trial_count) {
    std::this_thread::sleep_for(std::chrono::seconds(delay_s));
    const Trial& trial = trials.emplace_back(run_trial(*engine, requests, sizes));
    print_line(fmt::format("Trial {}:  {}, total_time={:.3f}", trials.size(), rates(trial), trial.total_s));
    for (const auto figure : {&Trial::ttft_s, &Trial::prompt_tps, &Trial::generation_tps, &Trial::total_s}) {
      mean.*figure += trial.*figure / static_cast<double>(trial_count);
    }
  }
  print_line("Averages: " + rates(mean));
  if (json) print_json(describe(mean, trials, sizes, *engine));
}

}  // namespace yoke::cli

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
  size_t share_of = 1, trials = 5, delay_s = 0;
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
    // Weights that every share repeats earn a lone share nothing.
    const ProgramCost& counted = deployment.undivided_cost ? *deployment.undivided_cost : cost;
    bytes_per_token += counted.decode_bytes(sizes.prompt + sizes.generated / 2, sizes.batch) / batch /
                       static_cast<double>(sizes.share_of);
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

// Loads the model and times it. Unless `is_quiet`, it prints mlx_lm.benchmark's lines as it goes.
Json measure(Deployment deployment, Sizes sizes, bool is_quiet) {
  deployment.require_context(sizes.prompt + sizes.generated - 1, "the prompt with its reply");
  // A lone share embeds only its own part of the vocabulary.
  const std::vector<Request> requests =
      make_requests(sizes, std::max<size_t>(deployment.shape.vocabulary / sizes.share_of, 1));
  const auto engine = start_engine(std::move(deployment));
  const auto print_line = [&](const std::string& line) {
    if (!is_quiet) print(line + '\n');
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
  while (trials.size() < sizes.trials) {
    std::this_thread::sleep_for(std::chrono::seconds(sizes.delay_s));
    const Trial& trial = trials.emplace_back(run_trial(*engine, requests, sizes));
    print_line(fmt::format("Trial {}:  {}, total_time={:.3f}", trials.size(), rates(trial), trial.total_s));
    for (const auto figure : {&Trial::ttft_s, &Trial::prompt_tps, &Trial::generation_tps, &Trial::total_s}) {
      mean.*figure += trial.*figure / static_cast<double>(sizes.trials);
    }
  }
  print_line("Averages: " + rates(mean));
  return describe(mean, trials, sizes, *engine);
}

// What a GPU's hand-offs add to a lone share: the difference between a run with them and one `without`.
Json measure_hand_offs(Deployment deployment, Sizes sizes, const Json& without) {
  const size_t count = deployment.costs[0].exchanges();
  const Json with = measure(std::move(deployment), sizes, true);
  const auto step_s = [&](const Json& run) {
    return sizes.generated == 1 ? 0 : static_cast<double>(sizes.batch) / run["generation_tps"].get<double>();
  };
  return {{"per_step", count},
          {"decode_us_each", (step_s(with) - step_s(without)) / static_cast<double>(count) * 1e6},
          {"prefill_s", with["ttft_s"].get<double>() - without["ttft_s"].get<double>()},
          {"ttft_s", with["ttft_s"]},
          {"generation_tps", with["generation_tps"]}};
}

}  // namespace

void run_benchmark(const Arguments& arguments) {
  Flags flags("benchmark", "Times prefill and decode on random tokens, after one whole run to warm up.");
  constexpr size_t kLarge = 1 << 30;
  Sizes sizes;
  bool json = false;
  flags.add_count("-p,--prompt-tokens", sizes.prompt, 1, kLarge, "Default 512");
  flags.add_count("-g,--generation-tokens", sizes.generated, 1, kLarge, "Default 1024");
  flags.add_count("-b,--batch-size", sizes.batch, 1, 256, "Default 1");
  flags.add_count("-n,--num-trials", sizes.trials, 1, kLarge, "Default 5");
  flags.add_count("--delay", sizes.delay_s, 0, 86400, "Seconds to rest before each trial");
  flags.add_count("--share-of", sizes.share_of, 1, 256, "Time one share of an N-way tensor split, without its peers");
  flags.add_switch("--json", json, "Print one JSON object");
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  flags.examples(
      "  yoke benchmark --model qwen3-0.6b --random-weights -p 512 -g 128 --nodes 2\n"
      "  yoke benchmark --model muse-spark-open --random-weights -p 8192 -g 128 --share-of 8");
  if (!flags.parse(arguments)) return;

  const ModelSource source = model.locate();
  const auto plan = [&](Peers peers) {
    return cluster.plan(source, {.sequences = sizes.batch}, {sizes.share_of, peers});
  };
  Deployment deployment = plan(Peers::absent_without_hand_offs);
  const bool is_lone = sizes.share_of > 1, has_hand_offs = is_lone && deployment.loads[0].device == "cuda";
  if (is_lone && !json) print(fmt::format("One share of {}, without its peers or any exchange.\n", sizes.share_of));
  Json result = measure(std::move(deployment), sizes, json);
  if (is_lone) result["share_of"] = sizes.share_of;
  if (has_hand_offs) {
    const Json cost = measure_hand_offs(plan(Peers::absent), sizes, result);
    result["hand_offs"] = cost;
    if (!json) {
      print(
          fmt::format("With {} hand-offs to the host in each step: generation_tps={:.3f}; each takes {:.1f} us, and "
                      "they add {:.3f} s to the prompt.\n",
                      cost["per_step"].get<size_t>(), cost["generation_tps"].get<double>(),
                      cost["decode_us_each"].get<double>(), cost["prefill_s"].get<double>()));
    }
  }
  if (json) print_json(result);
}

}  // namespace yoke::cli

#include <algorithm>
#include <cmath>
#include <list>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "cli/benchmark/outputs.h"
#include "cli/benchmark/planning.h"
#include "cli/benchmark/sweep.h"
#include "cli/benchmark/trace_file.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "engine/model_text.h"

namespace yoke::cli {
namespace benchmark {
namespace {

struct Options {
  explicit Options(Flags& flags);

  bool prints_csv() const { return csv == "-"; }

  Sizes sizes;
  Method method;
  size_t first_nodes = 0;
  std::optional<double> price_per_kwh;
  bool quantizes_activations = false, json = false, table = false;
  std::string prompt_file, csv, report, trace;
};

Options::Options(Flags& flags) {
  constexpr size_t kLarge = 1 << 30;
  flags.add_count("-p,--prompt-tokens", sizes.prompt, 1, kLarge, "Default 512");
  flags.add_text("--prompt-file", "FILE", prompt_file,
                 "A user's message in place of random tokens, to measure speculation; its reply may end before -g");
  flags.add_count("-g,--generation-tokens", sizes.generated, 1, kLarge, "Default 1024");
  flags.add_count("-b,--batch-size", sizes.batch, 1, 256, "Default 1");
  flags.add_count("-n,--num-trials", method.trials, 1, kLarge, "Default 5");
  flags.add_count("--delay", method.delay_s, 0, 86400, "Seconds to rest before each trial");
  flags.add_switch("--paced", method.is_paced,
                   "Start each trial on a line of input, to take turns with other programs");
  flags.add_switch("--reuse-prompt", method.reuses_prompt,
                   "Trials find the prompt in the cache, to time decode after a long one");
  flags.add_count("--first", first_nodes, 1, 256, "Use only the first N of the nodes, such as those of a hostfile");
  flags.add_count("--share-of", method.share_of, 1, 256, "Time one share of an N-way tensor split, without its peers");
  flags.add_switch("--quantize-activations", quantizes_activations,
                   "Or -qa. Accepted for MLX scripts; yoke rounds activations unless --precise is given");
  flags.add("--price", "X", "Of a kWh, for the cost of a million tokens", [this](const std::string& value) {
    price_per_kwh = parse_number(value);
    if (!std::isfinite(*price_per_kwh) || *price_per_kwh < 0) {
      fail<UsageError>("found '{}'; expected the price of a kWh, such as 0.30", value);
    }
  });
  flags.section("Output");
  flags.add_switch("--json", json, "Print one JSON object");
  flags.add_switch("--table", table, "Print the tables of a single run on standard output, and not in the log");
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    flags.add(name, "FILE", help, [&path](const std::string& value) {
      if (value.empty()) fail<UsageError>("found nothing; expected the path of a file to write");
      path = value;
    });
  };
  add_file("--csv", csv, "Write a row for each run and for each of its nodes; - is standard output");
  add_file("--report", report, "Write one web page of tables and charts");
  add_file("--trace", trace, "Write every rank's timeline in the last trial, for Perfetto");
  flags.examples(
      "  yoke benchmark --model qwen3-0.6b --random-weights -p 512 -g 128 --nodes 2 --trace trace.json\n"
      "  yoke benchmark -p 512,4096 -g 128 --nodes 1,2,4 --tensor --pipeline --report report.html\n"
      "  yoke benchmark --model muse-spark-open --random-weights -p 8192 -g 128 --share-of 8");
}

// The command line of one run.
struct Invocation {
  Flags flags{"benchmark",
              "Times prefill and decode on random tokens, after one whole run to warm up. A comma list sweeps -p, -g, "
              "-b, --nodes, --first, --stages, --quantize, --experts, --prefill-step-size, --transport or --threads, "
              "and --tensor with --pipeline runs both."};
  Options options{flags};
  ModelFlags model{flags};
  ClusterFlags cluster{flags, Speculation::Mode::off};

  void read_prompt(const ModelSource& source) {
    if (options.prompt_file.empty()) return;
    const ModelText text(source);
    const std::string message = read_text_input(options.prompt_file);
    const Json chat = {{"messages", {{{"role", "user"}, {"content", message}}}}};
    options.method.prompt =
        text.has_chat_template() ? text.tokenizer().encode(text.render_chat(chat)) : text.encode_raw_prompt(message);
    if (options.method.prompt.empty()) fail<UsageError>("{} is empty; expected a prompt", options.prompt_file);
    options.method.stop_tokens = text.stop_tokens();
    options.sizes.prompt = options.method.prompt.size();
  }

  Deployment plan(const ModelSource& source, Peers peers) const {
    return plan_run(cluster, source, options.sizes, options.first_nodes, {options.method.share_of, peers},
                    options.method.reuses_prompt);
  }
};

// The difference between a run with hand-offs and one `without`.
HandOffs measure_hand_offs(Deployment deployment, Method method, const Result& without) {
  Sizes sizes = without.sizes;
  HandOffs cost{.per_step = deployment.costs[0].exchanges()};
  method.prints_lines = method.wants_trace = false;
  Result with;
  for (const Trial& trial : run_trials(*start_engine(std::move(deployment)), sizes, method)) {
    with.trials.push_back(trial.timing);
  }
  const auto step_s = [&](const Result& run) {
    return sizes.generated == 1 ? 0 : static_cast<double>(sizes.batch) / run.spread(&Timing::generation_tps).mean;
  };
  cost.ttft_s = with.spread(&Timing::ttft_s).mean;
  cost.generation_tps = with.spread(&Timing::generation_tps).mean;
  cost.decode_us_each = (step_s(with) - step_s(without)) / static_cast<double>(cost.per_step) * 1e6;
  cost.prefill_s = cost.ttft_s - without.spread(&Timing::ttft_s).mean;
  return cost;
}

// The runs of one command, and the files that they fill. Those are opened first, so that a bad path costs no wait.
class Benchmark {
 public:
  Benchmark(const Options& options, std::string model, bool is_sweep)
      : options_(options), model_(std::move(model)), is_sweep_(is_sweep) {
    if (int{options.json} + int{options.table} + int{options.prints_csv()} > 1) {
      fail<UsageError>("--json, --table and --csv - each take standard output; give only one");
    }
    std::set<std::filesystem::path> paths;
    for (const std::string& path : {options.csv, options.report, options.trace}) {
      if (path.empty() || paths.insert(std::filesystem::absolute(path).lexically_normal()).second) continue;
      fail<UsageError>("{} is named for two outputs; give each its own file", path);
    }
    if (!options.csv.empty() && !options.prints_csv()) csv_.emplace(options.csv);
    if (!options.report.empty()) report_.emplace(options.report);
    if (!options.trace.empty()) trace_.emplace(options.trace);
    options_.method.prints_lines = !options.json && !options.prints_csv();
    options_.method.wants_trace = trace_.has_value();
  }

  void run(const Invocation& invocation, const ModelSource& source, const SweptRun& swept) {
    options_.method.prompt = invocation.options.method.prompt;
    options_.method.stop_tokens = invocation.options.method.stop_tokens;
    Result result{model_, invocation.options.sizes, options_.method.share_of, options_.price_per_kwh, swept.settings};
    try {
      Deployment deployment = invocation.plan(source, Peers::absent_without_hand_offs);
      if (deployment.nodes.size() == 1 && has_run_alone(result)) return;
      if (is_sweep_) print_line(fmt::format("{}Run {}", results_.empty() ? "" : "\n", results_.size() + 1));
      const bool is_lone = result.share_of > 1, has_hand_offs = is_lone && deployment.loads[0].device == "cuda";
      if (is_lone) print_line(fmt::format("One share of {}, without its peers or any exchange.", result.share_of));
      const std::string obstacle = measure_nodes(deployment);
      measure(std::move(deployment), result);
      if (!obstacle.empty()) result.notes.push_back(fmt::format("The bandwidth was not measured: {}.", obstacle));
      if (has_hand_offs) add_hand_offs(invocation.plan(source, Peers::absent), result);
    } catch (const Error& error) {
      if (!is_sweep_) throw;
      result = {model_, result.sizes, result.share_of, result.price_per_kwh, swept.settings, error.what()};
      log("Run {} ({}) is left out: {}", results_.size() + 1, result.label(), result.error);
    }
    results_.push_back(std::move(result));
  }

  void finish() {
    if (std::ranges::count(results_, "", &Result::error) == 0) {
      fail("no run of the sweep could be made; the first: {}", results_.front().error);
    }
    if (!options_.json) print_results();  // A file that cannot be written must not cost them, nor add an object.
    if (csv_) csv_->write(to_csv(results_)), csv_->commit();
    if (report_) report_->write(to_html(results_)), report_->commit();
    if (trace_) trace_->commit();
    if (options_.json) print_results();
  }

 private:
  void print_line(const std::string& line) const {
    if (options_.method.prints_lines) print(line + '\n');
  }

  // On one node all layouts are the same, so only the first is run.
  bool has_run_alone(const Result& run) {
    auto others = run.settings;
    if (std::erase_if(others, [](const auto& each) { return each.first == "layout" || each.first == "stages"; }) == 0) {
      return false;
    }
    return !lone_runs_.emplace(run.sizes_label(), std::move(others)).second;
  }

  void measure(Deployment deployment, Result& result) {
    const auto engine = start_engine(std::move(deployment));
    const std::vector<Trial> trials = run_trials(*engine, result.sizes, options_.method);
    add_figures(result, engine->deployment(), trials);
    if (const double guessed = result.spread(&Timing::guessed_tokens).mean; guessed != 0) {
      result.notes.push_back(fmt::format(
          "Of {:.0f} guesses, {:.0f} were right. Bytes and bandwidth count each token as if it had a step of its own.",
          guessed, result.spread(&Timing::accepted_tokens).mean));
    }
    if (trace_) trace_->add(result, trials.back());
  }

  void add_hand_offs(Deployment deployment, Result& result) const {
    const HandOffs cost = measure_hand_offs(std::move(deployment), options_.method, result);
    result.hand_offs = cost;
    print_line(
        fmt::format("With {} hand-offs to the host in each step: generation_tps={:.3f}; each takes {:.1f} us, and "
                    "they add {:.3f} s to the prompt.",
                    cost.per_step, cost.generation_tps, cost.decode_us_each, cost.prefill_s));
  }

  void print_results() const {
    if (options_.prints_csv()) return print(to_csv(results_));
    if (options_.json) {
      Json runs = Json::array();
      for (const Result& result : results_) runs.push_back(to_json(result));
      return print_json(is_sweep_ ? Json{{"format_version", kFormatVersion}, {"runs", runs}} : runs.front());
    }
    // Scripts that were written for mlx_lm.benchmark get its lines and no others.
    const std::string text = to_text(results_);
    if (is_sweep_ || options_.table) return print(text);
    log_line(std::string_view(text).substr(0, text.size() - 1));
  }

  Options options_;
  std::string model_;
  bool is_sweep_;
  std::optional<OutputFile> csv_, report_;
  std::optional<TraceFile> trace_;
  std::vector<Result> results_;
  std::set<std::pair<std::string, decltype(Result::settings)>> lone_runs_;
};

}  // namespace
}  // namespace benchmark

void run_benchmark(const Arguments& arguments) {
  using namespace benchmark;
  Arguments spelled_out = arguments;
  std::ranges::replace(spelled_out, std::string("-qa"), std::string("--quantize-activations"));
  const std::vector<SweptRun> runs = expand_sweep(spelled_out);
  std::list<Invocation> invocations;
  for (const SweptRun& run : runs) {
    if (!invocations.emplace_back().flags.parse(run.arguments)) return;
    if (runs.size() > 1 && invocations.back().cluster.nodes().has_started_nodes()) {
      fail<UsageError>("a launcher's nodes serve one run, but the lists make {}; sweep with --hostfile or --peers",
                       runs.size());
    }
  }
  const Options& options = invocations.front().options;
  Benchmark benchmark(options, value_of(arguments, "--model", kDefaultModel), runs.size() > 1);
  if (options.quantizes_activations) {
    log("--quantize-activations changes nothing: yoke rounds activations as suits the device, unless --precise");
  }
  const ModelSource source = invocations.front().model.locate();
  for (const SweptRun& run : runs) {
    invocations.front().read_prompt(source);
    benchmark.run(invocations.front(), source, run);
    invocations.pop_front();
  }
  benchmark.finish();
}

}  // namespace yoke::cli

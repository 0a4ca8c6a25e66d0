#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "base/platform.h"
#include "checkpoint/quantize.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "cli/node_flags.h"
#include "engine/device_check.h"
#include "models/specimens.h"

namespace yoke::cli {
namespace {

struct Split {
  std::string name;
  size_t ranks = 1, stages = 1;
};

// One model in one split.
struct Verdict {
  const Specimen& specimen;
  const Split& split;
  const DeviceCheck &precise, &fast;

  const std::string& problem() const { return precise.problem.empty() ? fast.problem : precise.problem; }
  bool has_passed() const { return precise.has_passed() && fast.has_passed(); }
};

class VerdictTable {
 public:
  explicit VerdictTable(bool is_json) : is_json_(is_json) {}

  void add(const Verdict& row) {
    // The built-in models include one that MLX has no kernel for. Its refusal is the right answer.
    const bool is_refused =
        row.specimen.format == "fp8-block" && row.problem().find("use --device cpu") != std::string::npos;
    const char* result = is_refused ? "unsupported" : row.has_passed() ? "ok" : "FAILED";
    ++(is_refused ? unsupported_ : row.has_passed() ? passed_ : failed_);
    if (!row.precise.device.empty()) devices_.insert(row.precise.device);
    if (!is_json_ && rows_.empty()) {
      print_line({"", "", "", "precise", "", "fast", "", ""});
      print_line({"model", "format", "ranks", "prefill", "decode", "prefill", "decode", "result"});
    }
    rows_.push_back({{"model", row.specimen.family},
                     {"format", row.specimen.format},
                     {"ranks", row.split.ranks},
                     {"stages", row.split.stages},
                     {"device", row.precise.device},
                     {"precise", errors_of(row.precise)},
                     {"fast", errors_of(row.fast)},
                     {"result", is_refused         ? "unsupported"
                                : row.has_passed() ? "ok"
                                                   : "failed"},
                     {"problem", row.problem().empty() ? Json() : Json(row.problem())}});
    if (is_json_) return;
    print_line({row.specimen.family, row.specimen.format, row.split.name, cell(row.precise, row.precise.prefill_error),
                cell(row.precise, row.precise.decode_error), cell(row.fast, row.fast.prefill_error),
                cell(row.fast, row.fast.decode_error), result});
    if (!row.problem().empty() && !is_refused) print(fmt::format("  {}\n", row.problem()));
  }

  void finish() const {
    const std::string error = fmt::format("{} of {} checks against the CPU failed", failed_, rows_.size());
    if (is_json_) {
      Json report = {{"passed", passed_},
                     {"failed", failed_},
                     {"unsupported", unsupported_},
                     {"tolerances", {{"precise", kPreciseTolerance}, {"fast", kFastTolerance}}},
                     {"checks", rows_}};
      if (failed_ != 0) report["error"] = error;
      print_json(report);
    } else {
      print(
          fmt::format("\nThese are relative errors against the CPU. A * marks one past {:.0e} if precise, or {:.0e}.\n",
                      kPreciseTolerance, kFastTolerance));
      if (!devices_.empty()) print(fmt::format("Ran on {}.\n", fmt::join(devices_, " and ")));
      print(fmt::format("{} passed, {} failed, {} unsupported.\n", passed_, failed_, unsupported_));
    }
    if (failed_ != 0) throw ReportedFailure(error, 1);
  }

 private:
  static Json errors_of(const DeviceCheck& check) {
    return check.problem.empty() ? Json{{"prefill", check.prefill_error}, {"decode", check.decode_error}} : Json();
  }

  static std::string cell(const DeviceCheck& check, double error) {
    return check.problem.empty() ? fmt::format("{:.1e}{}", error, error < check.tolerance ? "" : "*") : "-";
  }

  static void print_line(const std::array<std::string, 8>& cells) {
    std::string line = fmt::format("{:<12} {:<10} {:<11} {:<9} {:<9} {:<9} {:<9} {}", cells[0], cells[1], cells[2],
                                   cells[3], cells[4], cells[5], cells[6], cells[7]);
    print(line.erase(line.find_last_not_of(' ') + 1) + '\n');
  }

  bool is_json_;
  Json rows_ = Json::array();
  std::set<std::string> devices_;
  size_t passed_ = 0, failed_ = 0, unsupported_ = 0;
};

std::vector<Specimen> choose_specimens(const std::vector<std::string>& names) {
  std::vector<Specimen> specimens = make_specimens();
  std::set<std::string> known;
  for (const Specimen& each : specimens) known.insert({each.family, each.format});
  for (const std::string& name : names) {
    if (!known.contains(name)) fail<UsageError>("--only: found '{}'; expected {}", name, fmt::join(known, ", "));
  }
  // A family's name stands for its BF16 model alone.
  std::erase_if(specimens, [&](const Specimen& each) {
    const auto is_named = [&](const std::string& name) { return std::ranges::count(names, name) != 0; };
    return !names.empty() && !is_named(each.format) && !(each.format == "bf16" && is_named(each.family));
  });
  return specimens;
}

// A stage needs a layer.
std::vector<Split> splits_over(size_t nodes, size_t layers) {
  std::vector<Split> splits = {{"1"}, {fmt::format("{} tensor", nodes), nodes}};
  if (const size_t ranks = std::min(nodes, layers); ranks > 1) {
    splits.push_back({fmt::format("{} pipeline", ranks), ranks, ranks});
  }
  return splits;
}

void check(const Specimen& specimen, const ClusterOptions& cluster, VerdictTable& table) {
  const Config config = specimen.source.config();
  const Config text = config.has_section("text_config") ? config.section("text_config") : config;
  const size_t layers = cluster.layout.layers ? cluster.layout.layers->size() : text.count("num_hidden_layers");
  const std::vector<Split> splits = splits_over(cluster.nodes.size(), layers);
  std::vector<ClusterOptions> runs;
  for (const Split& split : splits) {
    for (const bool is_precise : {true, false}) {
      ClusterOptions& run = runs.emplace_back(cluster);
      run.nodes.resize(split.ranks);
      run.layout.stages = split.stages;
      run.precise = is_precise;
    }
  }
  const std::vector<DeviceCheck> checks = check_against_cpu(specimen.source, runs);
  for (size_t i = 0; i < splits.size(); ++i) table.add({specimen, splits[i], checks[2 * i], checks[2 * i + 1]});
}

}  // namespace

void run_verify(const Arguments& arguments) {
  Flags flags("verify",
              "Checks a device against the CPU: prefill and decode, precise and fast, on one rank and split over two "
              "or all that are given. It needs no download.");
  std::vector<std::string> only;
  std::string model, quantization;
  bool is_json = false, has_random_weights = false;
  ClusterOptions cluster;
  flags.add("--only", "A,B", "Only these of the built-in families and formats, such as qwen3_5,nvfp4",
            [&](const std::string& value) { only = split(value, ','); });
  flags.add_switch("--json", is_json, "Print one JSON object");
  flags.section("A model of your own, in place of the built-in ones");
  flags.add_text("--model", "M", model, "A checkpoint folder or a Hugging Face id");
  flags.add_switch("--random-weights", has_random_weights, "Seeded random weights; M may then be a config or a shape");
  flags.add("--quantize", "F", fmt::format("Quantise on load: {}", kQuantizationNames), [&](const std::string& value) {
    parse_quantization(value);
    quantization = value;
  });
  flags.add("--layers", "A:B", "Only layers A to B-1, for a model that one machine cannot hold",
            [&](const std::string& value) { cluster.layout.layers = parse_layers(value); });
  const NodeFlags nodes(flags, cluster);
  flags.examples(
      "  yoke verify\n  yoke verify --device mlx --model mlx-community/Qwen3-8B-4bit\n  yoke verify --discover --only "
      "qwen3");
  if (!flags.parse(arguments)) return;
  if (model.empty() && (has_random_weights || !quantization.empty() || cluster.layout.layers)) {
    fail<UsageError>("--random-weights, --quantize and --layers apply to a model of your own; name it with --model");
  }
  if (!model.empty() && !only.empty()) fail<UsageError>("--only chooses among the built-in models; leave out --model");

  std::vector<Specimen> specimens;
  if (model.empty()) {
    specimens = choose_specimens(only);
  } else {
    ModelSource source = locate_model(model, has_random_weights);
    source.quantization = quantization;
    specimens.push_back({source.config().text("model_type"), quantization.empty() ? "stored" : quantization, source});
  }
  cluster.nodes = nodes.gather();
  if (nodes.has_started_nodes()) {
    fail<UsageError>(
        "launched nodes serve only one run, and this makes many; start `yoke node`s and use --discover or --peers");
  }
  const auto is_cpu = [](const Node& node) { return node.description.resources.device == "cpu"; };
  if (cluster.devices == ClusterOptions().devices && std::ranges::all_of(cluster.nodes, is_cpu)) {
    fail<UsageError>(
        "found no GPU to check; `yoke --version` says why. To check the CPU's own paths, give --device cpu");
  }
  if (cluster.nodes.size() == 1) cluster.nodes.push_back(cluster.nodes.front());
  cluster.rank_program = current_executable();

  log("Checking {} against the CPU", cluster.nodes.front().description.resources.device);
  VerdictTable table(is_json);
  for (const Specimen& specimen : specimens) check(specimen, cluster, table);
  table.finish();
}

}  // namespace yoke::cli

#include <algorithm>

#include "base/json.h"
#include "checkpoint/quantize.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "cli/plan_report.h"
#include "plan/cluster_file.h"

namespace yoke::cli {
namespace {

constexpr size_t kMostTokens = 1 << 24, kLarge = 1 << 20;
constexpr size_t kUsualPrompt = 512, kUsualReply = 128;

// A checkpoint at hand gives its formats exactly. Of any other model only the config is read, which names them.
ModelSource locate_config(const std::string& model, bool random_weights) {
  ModelSource source = locate_model(model, /*random_weights=*/true);
  std::error_code ignored;
  if (random_weights || !std::filesystem::is_directory(model, ignored)) return source;
  const auto is_weights = [](const std::filesystem::path& file) { return file.extension() == ".safetensors"; };
  source.random_weights = std::ranges::none_of(std::filesystem::directory_iterator(model), is_weights);
  return source;
}

// Lengths of 0 become the usual ones, or as much as a short context allows.
Job fitted_to_context(Job job, size_t context) {
  const size_t half = std::max<size_t>(context / 2, 1);
  if (job.prompt_tokens == 0) job.prompt_tokens = std::min(kUsualPrompt, half);
  const size_t room = context - std::min(job.prompt_tokens, context) + 1;  // The last token is never read.
  if (job.generated_tokens == 0) job.generated_tokens = std::min(kUsualReply, room);
  if (job.prompt_tokens > context || job.generated_tokens > room) {
    fail("a prompt of {} tokens and a reply of {} pass the model's context of {}; lower -p or -g", job.prompt_tokens,
         job.generated_tokens, context);
  }
  return job;
}

// With a count of nodes, the plan uses exactly so many.
Hardware read_hardware(const std::string& path, size_t nodes, size_t cables) {
  Hardware hardware = parse_cluster_file(read_text_input(path), path, nodes);
  for (NodeModel& node : hardware.nodes) node.is_required = nodes != 0;
  if (cables == 0) return hardware;
  hardware.link.cables = cables;
  for (Hardware::Pair& pair : hardware.pairs) pair.link.cables = cables;
  return hardware;
}

}  // namespace

void run_plan(const Arguments& arguments) {
  Flags flags("plan", "Predicts the speed and memory of each layout and names the best, from a model's config alone.");
  Job job{.prompt_tokens = 0, .generated_tokens = 0};
  std::string model = kDefaultModel, cluster;
  bool json = false, random_weights = false, trust_remote_code = false;
  size_t cables = 0;
  flags.add_count("-p,--prompt-tokens", job.prompt_tokens, 1, kMostTokens, "The prompt's length (default 512)");
  flags.add_count("-g,--generation-tokens", job.generated_tokens, 1, kMostTokens, "The reply's length (default 128)");
  flags.add_count("-b,--batch-size", job.batch, 1, 4096, "Sequences at once (default 1)");
  flags.add_text("--cluster", "FILE", cluster, "Plan for the machines that this file describes");
  flags.add_count("--cables", cables, 1, 64, "What if each pair of nodes had so many cables");
  flags.add_switch("--overlap", job.overlaps_exchanges, "What if exchanges overlapped compute; yoke's do not");
  flags.add_switch("--json", json, "Print one JSON object");
  flags.section("Model");
  flags.add_text("--model", "M", model, "A checkpoint folder, a Hugging Face id, a config file or a built-in shape");
  flags.add_switch("--random-weights", random_weights, "Go by the config even where the weights are at hand");
  flags.add_switch("--trust-remote-code", trust_remote_code, "Accepted; yoke never runs a model's code");

  Wishes wishes;
  std::optional<Range> layers;
  std::string quantization;
  bool precise = false, tensor = false, pipeline = false;
  size_t nodes = 0;
  flags.add("--layers", "A:B", "Only layers A to B-1", [&](const std::string& value) {
    const std::vector<std::string> ends = split(value, ':');
    if (ends.size() != 2) fail<UsageError>("found '{}'; expected A:B, for layers A to B-1", value);
    layers = {parse_count(ends[0], 0, kLarge), parse_count(ends[1], 1, kLarge)};
  });
  flags.add_text("--quantize", "F", quantization, fmt::format("Quantised on load: {}", kQuantizationNames));
  flags.add_switch("--precise", precise, "FP32 activations, cache and exchanges");
  flags.add_count("--prefill-step-size", wishes.step_tokens, 1, kLarge, "Tokens in a prefill chunk (default: chosen)");
  flags.section("Split");
  flags.add_count("--nodes", nodes, 1, 256, "Use exactly the first N nodes");
  flags.add_switch("--tensor", tensor, "Split the width of every layer over all nodes");
  flags.add_switch("--pipeline", pipeline, "Give each node a range of layers");
  flags.add_count("--stages", wishes.stages, 1, 256, "Pipeline stages, each split over its part of the nodes");
  flags.add("--shares", "3,1", "Each node's proportion of the work", [&](const std::string& value) {
    wishes.shares.clear();
    for (const std::string& share : split(value, ',')) wishes.shares.push_back(parse_number(share));
  });
  flags.add("--experts", "whole|split", "Keep each expert on one node, or split each", [&](const std::string& value) {
    if (value != "whole" && value != "split") fail<UsageError>("found '{}'; expected whole or split", value);
    wishes.experts = value == "whole" ? ExpertPlacement::whole : ExpertPlacement::split;
  });
  flags.examples(
      "  yoke plan --model muse-spark-open --cluster examples/m5-ultra-mesh.json -p 65536\n"
      "  yoke plan --model Qwen/Qwen3-32B --quantize nvfp4 --cluster examples/m5-ultra-mesh.json --nodes 2");
  if (!flags.parse(arguments)) return;
  if (int{tensor} + int{pipeline} + int{wishes.stages != 0} > 1) {
    fail<UsageError>("--tensor, --pipeline and --stages each choose the layout; give only one");
  }
  if (tensor || pipeline) wishes.stages = tensor ? 1 : Wishes::kStageForEachNode;
  if (cluster.empty()) fail<UsageError>("give --cluster FILE, which describes the machines");

  const Hardware hardware = read_hardware(cluster, nodes, cables);
  ModelSource source = locate_config(model, random_weights);
  source.quantization = quantization;
  const auto weights = source.with_quantization(source.open_original_weights());
  const std::unique_ptr<Model> family = make_model(source.config(), *weights);
  job = fitted_to_context(job, family->shape().context);
  ModelWork work(*family, *weights, layers, precise);
  const Choice choice = choose_plan(work, hardware, job, wishes);
  json ? print_json(plan_as_json(choice, hardware, job)) : print(plan_as_text(choice, hardware, job));
}

}  // namespace yoke::cli

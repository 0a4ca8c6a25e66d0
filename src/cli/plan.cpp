#include <algorithm>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "cli/plan_report.h"
#include "cluster/calibration.h"
#include "cluster/deployment_choice.h"
#include "plan/cluster_file.h"

namespace yoke::cli {
namespace {

constexpr size_t kMostTokens = 1 << 24;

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
PlannedJob fitted_to_context(PlannedJob job, size_t usual_prompt, size_t context) {
  const size_t half = std::max<size_t>(context / 2, 1);
  if (job.prompt_tokens == 0) job.prompt_tokens = std::min(usual_prompt, half);
  const size_t room = context - std::min(job.prompt_tokens, context) + 1;  // The last token is never read.
  if (job.generated_tokens == 0) job.generated_tokens = std::min(PlannedJob().generated_tokens, room);
  if (job.prompt_tokens > context || job.generated_tokens > room) {
    fail("a prompt of {} tokens and a reply of {} pass the model's context of {}; lower -p or -g", job.prompt_tokens,
         job.generated_tokens, context);
  }
  return job;
}

// With a count of nodes, the plan uses exactly so many.
Hardware read_hardware(const std::string& path, size_t nodes) {
  Hardware hardware = parse_cluster_file(read_text_input(path), path, nodes);
  for (NodeModel& node : hardware.nodes) node.is_required = nodes != 0;
  return hardware;
}

void set_cables(Hardware& hardware, size_t cables) {
  hardware.link.cables = cables;
  for (Hardware::Pair& pair : hardware.pairs) pair.link.cables = cables;
}

void refuse_flags_of_real_nodes(const NodeFlags& nodes, const ClusterOptions& options) {
  const ClusterOptions usual;
  if (nodes.names_other_machines() || options.devices != usual.devices || options.threads != 0 || options.memory != 0 ||
      options.transport != usual.transport) {
    fail<UsageError>(
        "--cluster describes machines, so the flags that find or limit real ones have no place; leave out either");
  }
}

}  // namespace

void run_plan(const Arguments& arguments) {
  Flags flags("plan", "Predicts the speed and memory of each layout and names the best, from a model's config alone.");
  PlannedJob job{.prompt_tokens = 0, .generated_tokens = 0};
  std::string model = kDefaultModel, cluster;
  bool json = false, random_weights = false, trust_remote_code = false;
  size_t cables = 0;
  flags.add_count("-p,--prompt-tokens", job.prompt_tokens, 1, kMostTokens,
                  "The prompt's length (default 512; more on a GPU)");
  flags.add_count("-g,--generation-tokens", job.generated_tokens, 1, kMostTokens, "The reply's length (default 128)");
  flags.add_count("-b,--batch-size", job.batch, 1, 4096, "Sequences at once (default 1)");
  flags.add("--cluster", "FILE", "Plan for the machines that this file describes, and measure none",
            [&](const std::string& value) {
              if (value.empty()) fail<UsageError>("found nothing; expected the path of a file that describes machines");
              cluster = value;
            });
  flags.add_count("--cables", cables, 1, 64, "What if each pair of nodes had so many cables");
  flags.add_switch("--overlap", job.overlaps_exchanges, "What if exchanges overlapped compute on every device");
  flags.add_switch("--json", json, "Print one JSON object");
  flags.section("Model");
  flags.add_text("--model", "M", model, "A checkpoint folder, a Hugging Face id, a config file or a built-in shape");
  flags.add_switch("--random-weights", random_weights, "Go by the config even where the weights are at hand");
  flags.add_switch("--trust-remote-code", trust_remote_code, "Accepted; yoke never runs a model's code");

  ClusterFlags machines(flags);
  flags.examples(
      "  yoke plan --model Qwen/Qwen3-32B --quantize nvfp4 --discover -p 8192\n"
      "  yoke plan --model muse-spark-open --cluster examples/m5-ultra-mesh.json -p 65536");
  if (!flags.parse(arguments)) return;
  if (machines.has_draft_model()) fail<UsageError>("plans count no draft model; leave out --draft-model");
  ClusterOptions options = machines.options();
  const bool is_live = cluster.empty();
  if (!is_live) refuse_flags_of_real_nodes(machines.nodes(), options);

  ModelSource source = locate_config(model, random_weights);
  source.quantization = machines.quantization();
  const auto weights = source.with_quantization(source.open_original_weights());
  const std::unique_ptr<Model> family = make_model(source.config(), *weights);
  ModelWork work(*family, *weights, options.layout.layers, options.precise);
  if (is_live) options = machines.options_with_nodes();
  Wishes wishes = wishes_of(options, {.step_tokens = machines.step_tokens()});
  if (machines.wants_a_stage_for_each_node()) wishes.stages = Wishes::kStageForEachNode;
  job = fitted_to_context(job, is_live ? wishes.most_step_tokens : PlannedJob().prompt_tokens, family->shape().context);

  if (is_live) calibrate(options.nodes, build_program(*family, *weights, {.layers = work.layers()}), options);
  Hardware hardware = is_live ? hardware_for(options) : read_hardware(cluster, machines.nodes().named_count());
  if (cables != 0) set_cables(hardware, cables);
  const Choice choice = choose_plan(work, hardware, job, wishes);
  if (!json) return print((is_live ? speeds_as_text(hardware) : "") + plan_as_text(choice, hardware, job));
  Json result = plan_as_json(choice, hardware, job);
  if (is_live) result["measured"] = speeds_as_json(hardware);
  print_json(result);
}

}  // namespace yoke::cli

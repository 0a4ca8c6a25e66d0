#include "cli/model_flags.h"

#include <bit>

#include <algorithm>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/platform.h"
#include "checkpoint/quantize.h"
#include "cli/fault_flags.h"
#include "cluster/deployment_choice.h"
#include "engine/speculation/draft_model.h"
#include "plan/estimate.h"

namespace yoke::cli {
namespace {

constexpr size_t kLarge = 1 << 20;

}  // namespace

Range parse_layers(const std::string& text) {
  const std::vector<std::string> ends = split(text, ':');
  if (ends.size() != 2) fail<UsageError>("found '{}'; expected A:B, for layers A to B-1", text);
  return {parse_count(ends[0], 0, kLarge), parse_count(ends[1], 1, kLarge)};
}

ModelFlags::ModelFlags(Flags& flags) {
  flags.section("Model");
  flags.add_text("--model", "M", model_, fmt::format("A checkpoint folder or a Hugging Face id (default {})", model_));
  flags.add_switch("--random-weights", random_weights_,
                   "Seeded random weights; M may then be a config file or a built-in shape such as qwen3-0.6b");
  flags.add_switch("--trust-remote-code", trust_remote_code_,
                   "Accepted for MLX scripts; yoke never runs a model's code");
}

ModelSource ModelFlags::locate(ModelFiles files) const { return locate_model(model_, random_weights_, files); }

ClusterFlags::ClusterFlags(Flags& flags, Speculation::Mode usual_speculation) : nodes_(flags, options_) {
  options_.speculation.mode = usual_speculation;
  add_fault_flags(flags, options_.fault_deadline);
  flags.section("Model");
  flags.add("--layers", "A:B", "Run only layers A to B-1, to measure a large shape at full width",
            [this](const std::string& value) { options_.layout.layers = parse_layers(value); });
  flags.add("--quantize", "F", fmt::format("Quantise on load: {}", kQuantizationNames),
            [this](const std::string& value) {
              parse_quantization(value);
              quantization_ = value;
            });
  flags.add_switch("--precise", options_.precise, "FP32 activations, cache and exchanges");
  flags.add_count("--prefill-step-size", step_tokens_, 1, kLarge, "Tokens in a prefill chunk (default: chosen)");

  flags.section("Split");
  flags.add_switch("--tensor", tensor_, "Split the width of every layer over all nodes (default: the planner chooses)");
  flags.add_switch("--pipeline", pipeline_, "Give each node a range of layers");
  flags.add_count("--stages", stages_, 1, 256, "Pipeline stages, each split over its part of the nodes");
  flags.add("--shares", "3,1", "Each node's proportion of the work (default: chosen)",
            [this](const std::string& value) {
              options_.layout.shares.clear();
              for (const std::string& share : split(value, ',')) options_.layout.shares.push_back(parse_number(share));
            });
  flags.add("--experts", "whole|split", "Keep each expert on one node, or split each over the nodes (default: chosen)",
            [this](const std::string& value) {
              if (value != "whole" && value != "split") fail<UsageError>("found '{}'; expected whole or split", value);
              options_.layout.experts = value == "whole" ? ExpertPlacement::whole : ExpertPlacement::split;
            });
  add_speculation_flags(flags);
}

void ClusterFlags::add_speculation_flags(Flags& flags) {
  flags.section("Speculation");
  flags.add("--speculate", "off|auto|lookup|mtp",
            fmt::format("Check several guessed tokens in each step; only rounding changes (default {})",
                        options_.speculation.mode == Speculation::Mode::off ? "off" : "auto"),
            [this](const std::string& value) { speculation_ = Speculation::parse_mode(value); });
  flags.add_text("--draft-model", "M", draft_model_, "A smaller model with the same vocabulary, to make guesses");
  flags.add_count("--num-draft-tokens", options_.speculation.fixed_guesses, 1, kMostGuesses,
                  "Guesses in each step (default: as many as pay)");
}

Speculation ClusterFlags::speculation() const {
  const Speculation& usual = options_.speculation;
  const bool is_implied = !draft_model_.empty() || usual.fixed_guesses != 0;
  return {speculation_.value_or(is_implied ? Speculation::Mode::automatic : usual.mode), usual.fixed_guesses};
}

ModelSource ClusterFlags::complete(ModelSource source) const {
  source.quantization = quantization_;
  if (!draft_model_.empty()) attach_draft_model(source, draft_model_, speculation());
  return source;
}

ClusterOptions ClusterFlags::options() const {
  if (int{tensor_} + int{pipeline_} + int{stages_ != 0} > 1) {
    fail<UsageError>("--tensor, --pipeline and --stages each choose the layout; give only one");
  }
  ClusterOptions options = options_;
  options.layout.stages = tensor_ ? 1 : stages_;
  options.speculation = speculation();
  options.rank_program = current_executable();
  return options;
}

ClusterOptions ClusterFlags::options_with_nodes() const {
  ClusterOptions result = options();
  result.nodes = nodes_.gather();
  result.nodes = offered_nodes(result);
  result.are_started = nodes_.has_started_nodes(), result.uses_every_node = nodes_.is_launched();
  if (pipeline_) result.layout.stages = result.nodes.size();
  return result;
}

Deployment ClusterFlags::plan(ModelSource source, Workload workload, LoneShare lone_share, Lengths lengths) const {
  source = complete(std::move(source));
  ClusterOptions options = options_with_nodes();
  if (workload.all_logits) options.speculation = {}, source.set_draft({});  // Nothing is generated.
  options.lone_share = lone_share;
  options.may_measure = true;
  // Every new split must be shipped to the nodes, so short prompts share one plan, and longer ones a few.
  if (lengths.prompt > PlannedJob().prompt_tokens) {
    options.prompt_tokens = std::bit_ceil(lengths.prompt);
    options.generated_tokens = std::bit_ceil(std::min(lengths.generated, kLarge));
  }
  workload.step_tokens = step_tokens_;
  Deployment deployment = plan_deployment(std::move(source), options, workload);
  for (const std::string& line : deployment.summary) log_line(line);
  return deployment;
}

std::unique_ptr<Engine> start_engine(Deployment deployment) {
  const Clock::time_point start = Clock::now();
  auto engine = std::make_unique<Engine>(std::move(deployment));
  const std::vector<Report> reports = engine->reports();
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    const Share& share = engine->deployment().loads[rank].share;
    const Node& node = engine->deployment().nodes[rank];
    log("node {}: {}{}, layers {}:{}{}{}, {} of weights", engine->deployment().offered_as[rank],
        node.is_local() ? "" : node.label() + ", ", reports[rank].device, share.layers.begin, share.layers.end,
        share.drafter == DrafterKind::none          ? ""
        : share.drafter == DrafterKind::draft_model ? " and the draft model"
                                                    : " and the prediction head",
        share.team.size() == 1 ? "" : fmt::format(", part {} of {}", share.member() + 1, share.team.size()),
        format_byte_size(engine->deployment().costs[rank].weight_bytes()));
  }
  log("Ready in {:.1f} s{}", seconds_since(start), reports.size() == 1 ? "" : ", linked by " + reports[0].transport);
  return engine;
}

}  // namespace yoke::cli

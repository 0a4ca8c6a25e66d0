#include "checkpoint/convert/convert.h"

#include <fmt/ranges.h>

#include <csignal>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "checkpoint/dialects/quantization_config.h"
#include "checkpoint/quantize.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/io.h"
#include "models/model.h"

namespace yoke::cli {
namespace {

// How mlx_lm.convert names a format.
struct MlxFormatFlags {
  bool quantize = false;
  std::string mode;
  size_t bits = 0, group = 0;

  bool has_details() const { return !mode.empty() || bits != 0 || group != 0; }

  WeightFormat format() const {
    if (mode.empty() || mode == "affine") {
      const WeightFormat affine = affine_format(bits != 0 ? bits : 4, group != 0 ? group : 64);
      if (!is_affine_width(affine.bits)) fail<UsageError>("--q-bits is {}; expected 2, 3, 4, 5, 6 or 8", bits);
      if (!is_affine_group(affine.group)) fail<UsageError>("--q-group-size is {}; expected 32, 64 or 128", group);
      return affine;
    }
    if (mode != "nvfp4" && mode != "mxfp4") fail<UsageError>("--q-mode is '{}'; expected affine, nvfp4 or mxfp4", mode);
    const WeightFormat fixed = parse_quantization(mode);
    if ((bits != 0 && bits != fixed.bits) || (group != 0 && group != fixed.group)) {
      fail<UsageError>("{} has {} bits in groups of {}; leave out --q-bits and --q-group-size", mode, fixed.bits,
                       fixed.group);
    }
    return fixed;
  }
};

// mlx_lm.convert's --quantize takes no value.
Arguments with_bare_quantize_renamed(Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--quantize" && (i + 1 == arguments.size() || arguments[i + 1].starts_with('-')))
      arguments[i] = "-q";
  }
  return arguments;
}

}  // namespace

void run_convert(const Arguments& arguments) {
  Flags flags("convert", "Writes a quantised copy of a checkpoint, for yoke and mlx-lm or, in FP8, for transformers.");
  std::string model, quantization, output;
  ConvertOptions options;
  MlxFormatFlags mlx;
  bool json = false, trust_remote_code = false;
  flags.add_text("--model,--hf-path", "M", model, "A checkpoint folder or a Hugging Face id");
  flags.add_text("--quantize", "F", quantization, kQuantizationNames);
  flags.add_text("--output,--mlx-path", "DIR", output, "A folder that does not exist yet, or is empty");
  flags.add("--max-shard-size", "SIZE", "Of each safetensors file (default 5GiB)",
            [&](const std::string& value) { options.shard_bytes = parse_byte_size(value); });
  flags.add_switch("--all-global-scales", options.all_global_scales,
                   "Write the NVFP4 and FP8 scales that only yoke reads too");
  flags.add_switch("--json", json, "Print one JSON object");
  flags.section("As in mlx_lm.convert");
  flags.add_switch("-q", mlx.quantize, "Quantise as the next three flags say, instead of --quantize F");
  flags.add_text("--q-mode", "MODE", mlx.mode, "affine (the default), nvfp4 or mxfp4");
  flags.add_count("--q-bits", mlx.bits, 1, 32, "2, 3, 4 (the default), 5, 6 or 8");
  flags.add_count("--q-group-size", mlx.group, 1, 1 << 20, "32, 64 (the default) or 128");
  flags.add_switch("--trust-remote-code", trust_remote_code, "Accepted; yoke never runs a model's code");
  flags.examples(
      "  yoke convert --model HuggingFaceTB/SmolLM2-135M-Instruct --quantize affine8 --output smol-8bit\n"
      "  yoke convert --hf-path ./my-model -q --q-bits 6 --mlx-path my-model-6bit");
  if (!flags.parse(with_bare_quantize_renamed(arguments))) return;
  if (model.empty() || output.empty() || (quantization.empty() && !mlx.quantize)) {
    fail<UsageError>("give --model M, --quantize F and --output DIR, where F is {}", kQuantizationNames);
  }
  if (!quantization.empty() && mlx.has_details()) {
    fail<UsageError>("--quantize {} names the whole format; leave out --q-mode, --q-bits and --q-group-size",
                     quantization);
  }
  options.format = quantization.empty() ? mlx.format() : parse_quantization(quantization);
  options.output = output;
  require_new_folder(options.output);  // Before a download that may take hours.
  std::signal(SIGXFSZ, SIG_IGN);       // A limit on file sizes then fails like a full disk, with the files removed.

  const ModelSource source = locate_model(model, false);
  const auto weights = source.open_original_weights();
  const Program program = build_checked_program(*make_model(source.config(), *weights), *weights);
  static std::atomic<bool> interrupted = false;
  options.interrupted = &interrupted;
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { interrupted = true; });
  const ConvertResult result = convert_checkpoint(source, program.weight_specs(), options);
  const std::string written =
      result.formats.empty() ? "unquantised" : fmt::format("{}", fmt::join(result.formats, " and "));
  if (json) {
    return print_json(
        {{"output", output}, {"format", written}, {"shards", result.shards}, {"bytes", result.tensor_bytes}});
  }
  print(fmt::format("Wrote {} of {} weights to {}\n", format_byte_size(result.tensor_bytes), written, output));
}

}  // namespace yoke::cli

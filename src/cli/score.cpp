#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/file.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "engine/model_text.h"

namespace yoke::cli {
namespace {

// Version 1.0 of NumPy's format, for a float32 matrix.
std::string npy_header(size_t rows, size_t columns) {
  using namespace std::string_literals;
  constexpr size_t kPreamble = 10, kAlignment = 64;
  std::string fields = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  fields.resize(round_up(kPreamble + fields.size() + 1, kAlignment) - kPreamble - 1, ' ');
  fields += '\n';
  return "\x93NUMPY\x01\x00"s + static_cast<char>(fields.size()) + static_cast<char>(fields.size() >> 8) + fields;
}

double log_probability(std::span<const float> logits, TokenId token) {
  const float largest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return static_cast<double>(logits[token]) - largest - std::log(total);
}

}  // namespace

void run_score(const Arguments& arguments) {
  Flags flags("score", "Gives the log-probabilities and the perplexity of a text. Adds no template or special token.");
  std::vector<TokenId> tokens;
  std::string file, logits_path;
  bool json = false;
  flags.add("--tokens", "1,2,3", "Token ids", [&](const std::string& value) {
    for (const std::string& id : split(value, ',')) {
      tokens.push_back(static_cast<TokenId>(parse_count(id, 0, std::numeric_limits<TokenId>::max())));
    }
  });
  flags.add_text("--file", "FILE", file, "A text file; - reads standard input");
  flags.add_text("--logits", "OUT.npy", logits_path, "Write float32 [tokens, vocabulary]; row i predicts token i+1");
  flags.add_switch("--json", json, "Print one JSON object");
  ModelFlags model(flags);
  ClusterFlags cluster(flags, Speculation::Mode::off);
  flags.examples(
      "  yoke score --file README.md --quantize nvfp4\n  yoke score --tokens 1,2,3 --precise --logits out.npy");
  if (!flags.parse(arguments)) return;
  if (tokens.empty() == file.empty()) fail<UsageError>("give either --tokens 1,2,3 or --file FILE");

  const std::string text = file.empty() ? "" : read_text_input(file);
  const ModelSource source = model.locate();
  if (!file.empty()) tokens = ModelText(source).tokenizer().encode(text);
  if (tokens.size() < (logits_path.empty() ? 2 : 1)) {
    fail("the text has {} token(s); scoring needs at least 2, since the first is given", tokens.size());
  }
  Deployment deployment = cluster.plan(source, {.all_logits = true}, {}, {tokens.size(), 1});
  check_tokens(tokens, deployment.shape.vocabulary);
  deployment.require_context(tokens.size(), "the text");
  std::optional<OutputFile> logits_file;
  if (!logits_path.empty())
    logits_file.emplace(logits_path).write(npy_header(tokens.size(), deployment.shape.vocabulary));

  std::vector<double> logprobs;
  const auto engine = start_engine(std::move(deployment));
  engine->show_progress();
  engine->score(tokens, [&](size_t index, std::span<const float> logits) {
    if (logits_file) logits_file->write(std::as_bytes(logits));
    if (index + 1 == tokens.size()) return;
    logprobs.push_back(log_probability(logits, tokens[index + 1]));
    if (std::isnan(logprobs.back())) fail("the logits after token {} are NaN; the weights are probably damaged", index);
  });
  if (logits_file) logits_file->commit();

  const double perplexity =
      std::exp(-std::reduce(logprobs.begin(), logprobs.end()) / static_cast<double>(logprobs.size()));
  if (json) return print_json({{"perplexity", perplexity}, {"logprobs", logprobs}, {"tokens", tokens}});
  if (logprobs.empty()) return;  // A lone token has logits but no perplexity.
  print(fmt::format("Perplexity: {:.4f} over {} tokens\n", perplexity, tokens.size()));
}

}  // namespace yoke::cli

#include "cluster/speculation.h"

#include "base/error.h"
#include "models/model.h"

namespace yoke {
namespace {

void require_prediction_head(const ModelSource& source, const Model& model, const WeightSource& weights) {
  const PredictionHead* head = model.prediction_head();
  if (head == nullptr) {
    fail<UsageError>("--speculate mtp needs a prediction head, which {} models lack; use lookup or --draft-model",
                     source.config().text("model_type"));
  }
  if (!source.random_weights && !head->is_in(weights)) {
    fail<UsageError>(
        "--speculate mtp needs a prediction head, but the checkpoint has no mtp tensors; converting drops "
        "them, so use the original, or lookup or --draft-model");
  }
  build_program(model, weights, {.drafter = DrafterKind::prediction_head});
}

}  // namespace

Speculation::Mode Speculation::parse_mode(std::string_view text) {
  if (text == "off") return Mode::off;
  if (text == "auto") return Mode::automatic;
  if (text == "lookup") return Mode::lookup;
  if (text == "mtp") return Mode::prediction_head;
  fail<UsageError>("found '{}'; expected off, auto, lookup or mtp", text);
}

// Recurrent layers keep each guess's inputs, for every sequence.
size_t Speculation::most_guesses(bool has_recurrent_state) const {
  if (mode == Mode::off) return 0;
  return fixed_guesses != 0 ? fixed_guesses : has_recurrent_state ? kMostGuesses / 2 : kMostGuesses;
}

DrafterKind choose_drafter(const Speculation& speculation, const ModelSource& source, const Model& model,
                           const WeightSource& weights) {
  using Mode = Speculation::Mode;
  if (source.has_draft()) {
    const auto draft_weights = source.draft().open_original_weights();
    build_checked_program(*make_model(source.draft().config(), *draft_weights), *draft_weights);
    return DrafterKind::draft_model;
  }
  // A random head would never be right.
  const bool is_optional = speculation.mode == Mode::automatic && !source.random_weights;
  if (speculation.mode != Mode::prediction_head && !is_optional) return DrafterKind::none;
  try {
    require_prediction_head(source, model, weights);
    return DrafterKind::prediction_head;
  } catch (const Error&) {
    if (!is_optional) throw;
    return DrafterKind::none;
  }
}

}  // namespace yoke

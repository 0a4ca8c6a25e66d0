#include "models/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "models/families/families.h"

namespace yoke {
namespace {

struct Family {
  std::string_view model_type;
  std::unique_ptr<Model> (*make)(const Config&, const WeightSource&);
};

constexpr std::array kFamilies = {
    Family{"llama", make_llama},
    Family{"ministral3", make_ministral3},
    Family{"mistral", make_mistral},
    Family{"mistral3", make_mistral3},
    Family{"muse_spark", make_muse_spark},
    Family{"muse_spark_text", make_muse_spark},
    Family{"qwen2", make_qwen2},
    Family{"qwen3", make_qwen3},
    Family{"qwen3_5", make_qwen3_5},
    Family{"qwen3_5_moe", make_qwen3_5_moe},
    Family{"qwen3_5_moe_text", make_qwen3_5_moe},
    Family{"qwen3_5_text", make_qwen3_5},
    Family{"qwen3_moe", make_qwen3_moe},
};

// A rank gets its share in a message.
void check_share(const Share& share, const ModelShape& shape) {
  constexpr size_t kMostRanks = 1 << 16;
  const double total = std::reduce(share.proportions.begin(), share.proportions.end());
  const bool has_proportions = share.proportions.size() == share.team.size() && std::isnormal(total) &&
                               std::ranges::none_of(share.proportions, [](double each) { return each < 0; });
  if (!share.team.contains(share.rank) || !has_proportions || share.layers.end > shape.layers ||
      std::max({share.team.end, share.previous_team.end, share.next_team.end}) > kMostRanks) {
    fail("the share of rank {} is malformed; run the same yoke on every machine", share.rank);
  }
}

void add_sampling(ProgramBuilder& builder, const Model& model, Value stream) {
  builder.sample(model.logits(builder, builder.pick_rows(stream)),
                 builder.share().boundaries(model.shape().vocabulary));
}

void add_sampling_and_prediction(ProgramBuilder& builder, const Model& model, Value stream) {
  const PredictionHead* head = model.prediction_head();
  if (head == nullptr) fail("this family of models has no prediction head");
  builder.export_rows(head->hidden_state(builder, stream));
  add_sampling(builder, model, stream);
  builder.begin_drafter();
  const Value predicted = head->predict(builder, builder.import_rows(model.shape().hidden));
  builder.export_rows(predicted);
  builder.sample(head->logits_of_prediction(builder, predicted), builder.share().boundaries(model.shape().vocabulary));
}

void add_draft_model(ProgramBuilder& builder, const Config* config) {
  if (config == nullptr) fail("the share of rank {} needs a draft model", builder.share().rank);
  builder.begin_drafter();
  const std::unique_ptr<Model> draft = make_model(*config, builder.weights());
  Value stream = draft->embed(builder);
  for (size_t index = 0; index < draft->shape().layers; ++index) stream = draft->layer(builder, index, stream);
  add_sampling(builder, *draft, stream);
}

}  // namespace

std::unique_ptr<Model> make_model(const Config& config, const WeightSource& weights) {
  const auto* family = std::ranges::find(kFamilies, config.text("model_type"), &Family::model_type);
  if (family != kFamilies.end()) return family->make(config, weights);
  std::vector<std::string_view> known;
  std::ranges::transform(kFamilies, std::back_inserter(known), &Family::model_type);
  config.refuse("model_type", fmt::format("the architectures that yoke runs are {}", fmt::join(known, ", ")));
}

Program build_program(const Model& model, const WeightSource& weights, const Share& share, const Config* draft) {
  const ModelShape& shape = model.shape();
  check_share(share, shape);
  ProgramBuilder builder(weights, share);
  Value stream = share.is_first_stage() ? model.embed(builder) : builder.receive_from_previous_stage(shape.hidden);
  for (size_t index = share.layers.begin; index < share.layers.end; ++index) {
    stream = model.layer(builder, index, stream);
  }
  if (!share.is_last_stage()) {
    builder.send_to_next_stage(stream);
  } else if (share.drafter == DrafterKind::prediction_head) {
    add_sampling_and_prediction(builder, model, stream);
  } else {
    add_sampling(builder, model, stream);
    if (share.drafter == DrafterKind::draft_model) add_draft_model(builder, draft);
  }
  return std::move(builder).finish();
}

Program build_program(const ModelSource& source, const WeightSource& weights, const Share& share) {
  const std::optional<Config> draft = source.has_draft() ? std::optional(source.draft().config()) : std::nullopt;
  return build_program(*make_model(source.config(), weights), weights, share, draft ? &*draft : nullptr);
}

Program build_checked_program(const Model& model, const WeightSource& weights) {
  Program program = build_program(model, weights, Share{.layers = {0, model.shape().layers}});
  for (const std::string& name : weights.tensors_besides(program.weight_specs())) {
    if (!model.ignores_tensor(name)) {
      fail(
          "the checkpoint has tensor {}, for which config.json has no place; they are from different models, or this "
          "one has a feature that yoke does not implement",
          name);
    }
  }
  return program;
}

}  // namespace yoke

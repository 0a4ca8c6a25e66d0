#pragma once

#include "models/model.h"

namespace yoke {

std::unique_ptr<Model> make_llama(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_mistral(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_ministral3(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_mistral3(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_muse_spark(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_qwen2(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_qwen3(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_qwen3_moe(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_qwen3_5(const Config& config, const WeightSource& weights);
std::unique_ptr<Model> make_qwen3_5_moe(const Config& config, const WeightSource& weights);

}  // namespace yoke

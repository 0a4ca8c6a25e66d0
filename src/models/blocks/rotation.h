#pragma once

#include "checkpoint/config.h"
#include "program/program.h"

namespace yoke {

// rope_parameters or, winning as it does in transformers, the older rope_scaling.
Config rope_section(const Config& config);

// The rotary embedding of `dimensions` columns that a config describes, by rope_parameters or by the older rope_theta
// and rope_scaling: default, linear, llama3 or yarn.
Rotation read_rotation(const Config& config, size_t dimensions, double default_theta = 10000);

// max_position_embeddings, or the longer context to which YaRN stretches it.
size_t read_context(const Config& config);

}  // namespace yoke

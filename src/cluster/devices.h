#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/card.h"
#include "program/backend.h"

namespace yoke {

// The device that a --device entry means in this build: "auto" becomes cuda with an NVIDIA GPU, mlx on a Mac and cpu
// otherwise. Throws UsageError.
std::string resolve_device(std::string_view name);

// What this build can run on here, such as "cpu (AVX2)".
std::string describe_devices();

// Those of a resolved device; none if it is not a GPU.
std::vector<Card> cards_of(std::string_view device);
// How a Load names one of them.
std::string on_card(std::string_view device, size_t card);

// The bytes that weights and cache may take on each card of a resolved device; 0 if it is not a GPU.
uint64_t device_memory(std::string_view device);

// The prefill chunk at which a resolved device is near its full speed.
size_t preferred_step_tokens(std::string_view device);

// Every rank of the group must call this, whatever its device.
std::unique_ptr<Backend> make_backend(std::string_view device, const Program& program, const WeightSource& weights,
                                      const BackendOptions& options, Group& group);

// The UUID of the card that a Load names, or nothing.
std::string gpu_of(std::string_view device);

}  // namespace yoke

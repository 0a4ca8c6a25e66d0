#pragma once

#include "backends/cuda/kernels/common.h"

// Reads `bytes`, a multiple of 32 KiB, and does nothing with them.
void stream_through(const yoke::cuda::Queue& queue, const void* data, size_t bytes);

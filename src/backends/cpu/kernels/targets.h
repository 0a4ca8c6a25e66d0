// Include before any Highway header.
#pragma once

// The kernels keep vectors in arrays, which SVE and RVV do not allow. The others would add only build time.
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_SPR | HWY_AVX10_2)

#define ROLLED(i, count) _Pragma("GCC unroll 1") for (size_t i = 0; i < (count); ++i)
#ifdef __SANITIZE_ADDRESS__  // With every access checked, unrolled tiles take many minutes to compile.
#define UNROLLED(i, count) for (size_t i = 0; i < (count); ++i)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (size_t i = 0; i < (count); ++i)
#endif

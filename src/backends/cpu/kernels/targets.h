// Include before any Highway header.
#pragma once

// The kernels keep vectors in arrays, which SVE and RVV do not allow. The others would add only build time.
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_SPR | HWY_AVX10_2)

// Highway's NEON target differs from the plainest only by AES, which no kernel uses, so here it stands for SDOT. It
// cannot where it is the least that the build allows, unless the build also demands SDOT, as every Mac's does.
#ifdef __ARM_FEATURE_DOTPROD
#define YOKE_USES_SDOT(target) (((target) & HWY_ALL_NEON) != 0)
#else
#define YOKE_USES_SDOT(target) ((target) == HWY_NEON_BF16 || ((target) == HWY_NEON && HWY_STATIC_TARGET != HWY_NEON))
#endif

#define ROLLED(i, count) _Pragma("GCC unroll 1") for (size_t i = 0; i < (count); ++i)
#ifdef __SANITIZE_ADDRESS__  // With every access checked, unrolled tiles take many minutes to compile.
#define UNROLLED(i, count) for (size_t i = 0; i < (count); ++i)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (size_t i = 0; i < (count); ++i)
#endif

yoke_library(yoke_cpu_kernels kernels yoke_checkpoint hwy::hwy)
# Without these, GCC reorders the unrolled tiles into register spills.
target_compile_options(yoke_cpu_kernels PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter -fno-tree-reassoc>)
yoke_always_optimise(yoke_cpu_kernels)
set_target_properties(yoke_cpu_kernels PROPERTIES UNITY_BUILD OFF)  # Highway makes each file include itself.

yoke_library(yoke_cpu . yoke_cpu_kernels yoke_program)

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
add_library(yoke_cuda_kernels OBJECT ${kernel_sources})
target_include_directories(yoke_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(yoke_cuda_kernels PRIVATE --expt-relaxed-constexpr
                       $<$<BOOL:${YOKE_WARNINGS_AS_ERRORS}>:--Werror=all-warnings>)

yoke_library(yoke_cuda . yoke_program CUDA::cudart_static ${CMAKE_DL_LIBS})
target_sources(yoke_cuda PRIVATE $<TARGET_OBJECTS:yoke_cuda_kernels>)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  target_include_directories(yoke_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()

# CUDA is optional: without nvcc there is no --device cuda. The runtime is linked statically, and cuBLASLt and NCCL are
# opened on first use, so the program also starts on a machine that has none of them.
cmake_dependent_option(YOKE_CUDA "Build the CUDA back end if nvcc is found" ON "NOT YOKE_PORTABLE" OFF)
include(CheckLanguage)
if(YOKE_CUDA)
  # check_language remembers a miss, but nvcc may since have been put on the path.
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)
  endif()
  check_language(CUDA)
endif()
if(NOT YOKE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "nvcc was not found or YOKE_CUDA is off, so this build has no --device cuda")
  return()
endif()

# Later devices compile the sm_90 code when they first load it.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "CUDA architectures")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit 12.4 REQUIRED)

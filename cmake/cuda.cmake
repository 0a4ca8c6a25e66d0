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
set(YOKE_OLDEST_CUDA 12.4)
if(YOKE_CUDA AND CMAKE_CUDA_COMPILER)
  # Asked before enable_language, after which a build folder is bound to its compiler.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
  if(nvcc_banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS YOKE_OLDEST_CUDA)
    message(NOTICE "${CMAKE_CUDA_COMPILER} is of CUDA ${CMAKE_MATCH_1}; --device cuda needs ${YOKE_OLDEST_CUDA} or later")
    unset(CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)
  endif()
endif()
if(NOT YOKE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No suitable nvcc was found or YOKE_CUDA is off, so this build has no --device cuda")
  return()
endif()

# Later devices compile the sm_90 code when they first load it.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "CUDA architectures")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit ${YOKE_OLDEST_CUDA} REQUIRED)

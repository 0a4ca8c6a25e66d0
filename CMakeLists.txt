cmake_minimum_required(VERSION 3.25)
project(yoke VERSION 0.1.0 LANGUAGES C CXX)

option(YOKE_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
# Xcode's compiler has not been tried, and a new warning must not stop a user's build.
cmake_dependent_option(YOKE_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" ${PROJECT_IS_TOP_LEVEL} "NOT APPLE" OFF)
cmake_dependent_option(YOKE_PORTABLE "Use nothing that only Linux has" OFF LINUX ON)
cmake_dependent_option(YOKE_UCX "Join ranks through UCX, and not plain sockets" ON "NOT YOKE_PORTABLE" OFF)
# Another system has other files, and so batches that nobody has compiled.
cmake_dependent_option(YOKE_UNITY "Compile the sources in batches, which halves the time" ON LINUX OFF)
option(YOKE_FOREIGN_ABI "The installed fmt and GoogleTest are for another processor or C++ library" OFF)
set(YOKE_SANITIZERS "" CACHE STRING "Value of -fsanitize, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/mlx.cmake)
include(cmake/targets.cmake)

add_subdirectory(src)
if(YOKE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

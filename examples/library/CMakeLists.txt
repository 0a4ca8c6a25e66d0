# With an installed yoke:  cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
# Or from its sources:     cmake -S . -B build -DYOKE_REPOSITORY=URL
cmake_minimum_required(VERSION 3.25)
project(ask LANGUAGES CXX)

if(YOKE_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(yoke GIT_REPOSITORY ${YOKE_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(yoke)
else()
  find_package(yoke 0.1 CONFIG REQUIRED)
endif()

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE yoke::yoke)
target_compile_definitions(ask PRIVATE YOKE_PROGRAM="$<TARGET_FILE:yoke::program>")
add_dependencies(ask yoke::program)

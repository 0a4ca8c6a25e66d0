# Flags shared by every target of the project.
function(yoke_configure_target target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(YOKE_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${YOKE_UNITY} UNITY_BUILD_BATCH_SIZE 12)
  # In a batch GCC takes each source for a header, where a type from an unnamed namespace would be a mistake.
  set(is_batched $<AND:$<BOOL:$<TARGET_PROPERTY:UNITY_BUILD>>,$<CXX_COMPILER_ID:GNU>>)
  target_compile_options(${target} PRIVATE $<${is_batched}:-Wno-subobject-linkage>)
  if(YOKE_SANITIZERS)
    target_compile_options(${target} PRIVATE -fsanitize=${YOKE_SANITIZERS} -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${YOKE_SANITIZERS})
  endif()
  if(TARGET yoke_headers)
    target_precompile_headers(${target} REUSE_FROM yoke_headers)
  endif()
  if(LINUX)
    # Packaged libraries may need a newer libstdc++ than the compiler's. The run path finds it beside them.
    target_link_options(${target} PRIVATE LINKER:--allow-shlib-undefined)
  endif()
endfunction()

# Of the versions of a file, NAME_linux.cpp, NAME_macos.cpp and NAME_posix.cpp, keeps the system's own, or else the last.
function(yoke_keep_own_system variable)
  set(system posix)
  if(APPLE)
    set(system macos)
  elseif(NOT YOKE_PORTABLE)
    set(system linux)
  endif()
  set(kept)
  foreach(source IN LISTS ${variable})
    if(source MATCHES "^(.*)_(linux|macos|posix)\\.cpp$" AND NOT CMAKE_MATCH_2 STREQUAL system)
      if(NOT CMAKE_MATCH_2 STREQUAL "posix" OR EXISTS "${CMAKE_MATCH_1}_${system}.cpp")
        continue()
      endif()
    endif()
    list(APPEND kept "${source}")
  endforeach()
  set(${variable} "${kept}" PARENT_SCOPE)
endfunction()

# A static library of the sources in a folder, or a list of them. The remaining arguments are the libraries it uses.
function(yoke_library target folders)
  list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  yoke_keep_own_system(sources)
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC ${ARGN})
  yoke_configure_target(${target})
endfunction()

# An executable of the commands.
function(yoke_program target)
  add_executable(${target} $<TARGET_OBJECTS:yoke_cli>)
  target_link_libraries(${target} PRIVATE yoke_server libedit)
  yoke_configure_target(${target})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX DISABLE_PRECOMPILE_HEADERS ON)
endfunction()

# As headers alone, fmt would take most of each file's time.
if(YOKE_FOREIGN_ABI)
  file(CONFIGURE OUTPUT headers.cpp CONTENT "")
  add_library(yoke_headers OBJECT ${PROJECT_BINARY_DIR}/headers.cpp)
  target_link_libraries(yoke_headers PRIVATE ${YOKE_FMT})
  target_precompile_headers(yoke_headers PRIVATE <fmt/format.h> <algorithm> <chrono> <filesystem> <functional> <map>
                            <optional> <span> <vector>)
endif()

# For code that must be fast even in a debug build, and so cannot share that build's precompiled headers.
function(yoke_always_optimise target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Debug>:-O2>)
  set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endfunction()

# Flags shared by every target of the project.
function(yoke_configure_target target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(YOKE_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(YOKE_SANITIZERS)
    target_compile_options(${target} PRIVATE -fsanitize=${YOKE_SANITIZERS} -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${YOKE_SANITIZERS})
  endif()
  if(LINUX)
    # Packaged libraries may need a newer libstdc++ than the compiler's. The run path finds it beside them.
    target_link_options(${target} PRIVATE LINKER:--allow-shlib-undefined)
  endif()
endfunction()

# A static library of the sources in a folder, or a list of them. The remaining arguments are the libraries it uses.
function(yoke_library target folders)
  list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC ${ARGN})
  yoke_configure_target(${target})
endfunction()

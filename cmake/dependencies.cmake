# What the Makefile does beforehand, for a project that takes yoke in through FetchContent or add_subdirectory.
if(YOKE_SET_UP_DEPENDENCIES)
  foreach(name build mlx xgrammar)
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup.sh ${name} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/build ${PROJECT_SOURCE_DIR}/.deps/mlx/mlx)
endif()

find_package(Threads REQUIRED)
find_package(fmt 12 CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(nlohmann_json 3.12 CONFIG REQUIRED)
find_package(CLI11 2.7 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)

set(YOKE_FMT $<IF:$<BOOL:${YOKE_FOREIGN_ABI}>,fmt::fmt-header-only,fmt::fmt>)
if(YOKE_HWY_LIBRARY)
  set_target_properties(hwy::hwy PROPERTIES IMPORTED_LOCATION_RELEASE ${YOKE_HWY_LIBRARY})
endif()

# For libraries whose CMake packages are missing on some systems, or link more than we use.
function(yoke_find_library target header)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${target}_INCLUDE_DIR})
  foreach(library IN LISTS ARGN)
    find_library(${target}_${library}_LIBRARY ${library} REQUIRED)
    target_link_libraries(${target} INTERFACE ${${target}_${library}_LIBRARY})
  endforeach()
endfunction()

yoke_find_library(httplib httplib.h)
# The Keychain would need Apple's frameworks, and the hub client finds the system's certificates itself.
target_compile_definitions(httplib INTERFACE CPPHTTPLIB_OPENSSL_SUPPORT
                                             CPPHTTPLIB_DISABLE_MACOSX_AUTOMATIC_ROOT_CERTIFICATES)
yoke_find_library(libedit histedit.h edit)
yoke_find_library(pcre2 pcre2.h pcre2-8)
yoke_find_library(utf8proc utf8proc.h utf8proc)
if(YOKE_UCX)
  yoke_find_library(ucx ucp/api/ucp.h ucp ucs)
endif()

# No distribution packages XGrammar's C++ library, so scripts/setup.sh builds it.
list(APPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/xgrammar)
yoke_find_library(xgrammar xgrammar/xgrammar.h xgrammar)

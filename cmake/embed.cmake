# Adds to a target the definition of server::page_files(), which holds the files of a folder.
function(yoke_embed_page target folder)
  file(GLOB paths CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(entries "")
  foreach(path IN LISTS paths)
    cmake_path(GET path FILENAME name)
    file(SIZE ${path} size)
    file(READ ${path} digits HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
    string(APPEND entries "      {\"${name}\", {\"${escaped}\", ${size}}},\n")
  endforeach()
  file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
#include "server/page.h"

std::span<const yoke::server::PageFile> yoke::server::page_files() {
  static constexpr PageFile kFiles[] = {
@entries@  };
  return kFiles;
}
]])
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

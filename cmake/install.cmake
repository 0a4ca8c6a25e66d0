# The shared library, and what `make install` and `make package` lay out. The libraries that yoke needs go beside its own,
# in lib/yoke, so the tree can be moved and replaces nothing of the system's.
include(CMakePackageConfigHelpers)

add_library(yoke_library SHARED ${PROJECT_SOURCE_DIR}/src/engine/language_model.cpp)
add_library(yoke::yoke ALIAS yoke_library)
add_executable(yoke::program ALIAS yoke)
yoke_configure_target(yoke_library)
target_link_libraries(yoke_library PRIVATE yoke_engine)
target_include_directories(yoke_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:include>)
target_compile_features(yoke_library INTERFACE cxx_std_17)
set_target_properties(yoke_library PROPERTIES OUTPUT_NAME yoke EXPORT_NAME yoke SOVERSION 0 UNITY_BUILD OFF)
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(folder lib/yoke)
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
# Until it is installed, CMake leaves an empty entry in a target's run path, which stands for the current folder. So the
# program that is installed is not the one that is run from the build.
yoke_program(yoke_to_install)
set_target_properties(yoke_to_install PROPERTIES OUTPUT_NAME yoke RUNTIME_OUTPUT_DIRECTORY to-install EXPORT_NAME program
                                                 INSTALL_RPATH ${origin}/../${folder})
set_target_properties(yoke_library PROPERTIES INSTALL_RPATH ${origin})
if(LINUX)
  # Only the old kind of run path also serves the libraries' own needs, and MLX looks for those where its wheel has them.
  target_link_options(yoke_to_install PRIVATE LINKER:--disable-new-dtags)
  target_link_options(yoke_library PRIVATE LINKER:--disable-new-dtags)
endif()

install(TARGETS yoke_to_install yoke_library EXPORT yoke RUNTIME_DEPENDENCY_SET needed RUNTIME DESTINATION bin
        LIBRARY DESTINATION ${folder})
# Unset, this policy warns of each library whose run path has a doubled slash, as some of conda's do.
if(POLICY CMP0207)
  install(CODE "cmake_policy(SET CMP0207 NEW)")
endif()
# The compiler's and the C library's own come from the system.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION ${folder}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so" "^/usr/lib/" "^/System/")
if(YOKE_UCX)
  # RDMA. Its libibverbs must be the system's, which knows the drivers there.
  cmake_path(GET ucx_ucs_LIBRARY PARENT_PATH ucx_folder)
  file(GLOB verbs_module ${ucx_folder}/ucx/libuct_ib.so.*)
  install(FILES ${verbs_module} DESTINATION ${folder}/ucx)
endif()
if(MLX_FOUND AND APPLE)
  install(FILES $<TARGET_FILE_DIR:mlx>/mlx.metallib DESTINATION ${folder})
endif()

install(DIRECTORY include/yoke DESTINATION include)
install(EXPORT yoke NAMESPACE yoke:: FILE yokeConfig.cmake DESTINATION lib/cmake/yoke)
write_basic_package_version_file(yokeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/yokeConfigVersion.cmake DESTINATION lib/cmake/yoke)
install(FILES README.md LICENSE DESTINATION share/yoke)
install(DIRECTORY docs examples DESTINATION share/yoke)

# The licences of what is compiled in or bundled, where scripts/setup.sh has kept them.
foreach(package cli11 cpp-httplib fmt libedit libhwy libutf8proc libzlib ncurses nlohmann_json openssl pcre2 ucx)
  install(DIRECTORY ${fmt_DIR}/../../../share/licences/${package} DESTINATION share/yoke/licences OPTIONAL)
endforeach()
install(DIRECTORY ${xgrammar_INCLUDE_DIR}/../share/licences DESTINATION share/yoke OPTIONAL)
if(MLX_FOUND)
  file(GLOB mlx_licences ${MLX_DIR}/../../../../*.dist-info/licenses/* ${MLX_DIR}/../../../../*.dist-info/sboms/*)
  install(FILES ${mlx_licences} DESTINATION share/yoke/licences/mlx)
endif()

string(TOLOWER "yoke-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_PACKAGE_FILE_NAME)
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_SOURCE_DIR}/dist)
set(CPACK_STRIP_FILES ON)
include(CPack)

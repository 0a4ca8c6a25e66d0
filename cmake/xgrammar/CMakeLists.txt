# Builds XGrammar's C++ library for scripts/setup.sh. Its own build files insist on -O3, -Werror and link-time
# optimisation, which takes much longer and ties the library to one version of one compiler.
cmake_minimum_required(VERSION 3.25)
project(xgrammar LANGUAGES CXX)

set(SOURCE "" CACHE PATH "The unpacked source archive")
file(GLOB_RECURSE sources ${SOURCE}/cpp/*.cc)
list(FILTER sources EXCLUDE REGEX "/cpp/tvm_ffi/[^/]*$")  # The Python bindings.

add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON)
target_include_directories(xgrammar PRIVATE ${SOURCE}/include ${SOURCE}/3rdparty/picojson
                                            ${SOURCE}/3rdparty/dlpack/include)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(xgrammar PRIVATE -O1 -w)
# These make the mask for every token, and the tables behind it.
set_source_files_properties(${SOURCE}/cpp/earley_parser.cc ${SOURCE}/cpp/grammar_matcher.cc
                            ${SOURCE}/cpp/grammar_compiler.cc PROPERTIES COMPILE_OPTIONS -O2)

install(TARGETS xgrammar DESTINATION lib)
install(DIRECTORY ${SOURCE}/include/xgrammar ${SOURCE}/3rdparty/dlpack/include/dlpack DESTINATION include)

install(FILES ${SOURCE}/LICENSE ${SOURCE}/NOTICE DESTINATION share/licences/xgrammar)
install(FILES ${SOURCE}/3rdparty/dlpack/LICENSE DESTINATION share/licences/dlpack)
# Its licence is the comment at its top.
install(FILES ${SOURCE}/3rdparty/picojson/picojson.h DESTINATION share/licences/picojson)

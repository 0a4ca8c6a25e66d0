# With YOKE_LIBFUZZER, which scripts/fuzz.py sets, the targets are linked with libFuzzer. Otherwise they are linked
# with a seeded driver, and are tests.
option(YOKE_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)

# The upper libraries need the back ends, which take longer to instrument than all the parsers. Every build checks this
# list, so that moving a file cannot leave it behind unnoticed.
set(sources)
foreach(part cluster/channel cluster/digest cluster/messages cluster/stream cluster/launch/hostfile
             cluster/network/endpoint cluster/network/key cluster/network/node_protocol cluster/shipping/protocol
             engine/model_text engine/request engine/cache/cache_files engine/cache/disk_cache engine/cache/prefix
             engine/cache/prefix_cache server/api_error server/call_memory server/choice server/grammar_constraint
             server/parsing_cost server/prompter server/dialects/*)
  file(GLOB found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${part}.cpp)
  if(NOT found)
    message(FATAL_ERROR "The fuzz targets list src/${part}.cpp, which does not exist")
  endif()
  list(APPEND sources ${found})
endforeach()

if(YOKE_LIBFUZZER)
  set(driver libfuzzer_driver.cpp)
  add_library(yoke_upper_parsers STATIC ${sources})
  target_link_libraries(yoke_upper_parsers PUBLIC yoke_grammar yoke_program)
  yoke_configure_target(yoke_upper_parsers)
else()
  set(driver seeded_driver.cpp)
  add_library(yoke_upper_parsers ALIAS yoke_server)
endif()
add_library(yoke_fuzz_driver OBJECT ${driver} mutation.cpp target.cpp)
target_include_directories(yoke_fuzz_driver PUBLIC ..)
target_link_libraries(yoke_fuzz_driver PUBLIC yoke_base)
yoke_configure_target(yoke_fuzz_driver)

# `mutations` is the length of the seeded run. The remaining arguments are the libraries under test.
function(yoke_fuzz_target name mutations)
  add_executable(fuzz_${name} targets/${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE yoke_fuzz_driver ${ARGN})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  yoke_configure_target(fuzz_${name})
  if(YOKE_LIBFUZZER)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${mutations})
  endif()
endfunction()

yoke_fuzz_target(tokenizer 5000 yoke_tokenizer)
yoke_fuzz_target(template 20000 yoke_reply)
yoke_fuzz_target(reply 20000 yoke_reply)
yoke_fuzz_target(safetensors 5000 yoke_checkpoint)
yoke_fuzz_target(config 5000 yoke_oracle)
yoke_fuzz_target(hostfile 20000 yoke_upper_parsers)
yoke_fuzz_target(listings 20000 yoke_plan)
yoke_fuzz_target(beacon 20000 yoke_upper_parsers)
yoke_fuzz_target(cache 2000 yoke_upper_parsers)
yoke_fuzz_target(api 3000 yoke_upper_parsers)
yoke_fuzz_target(control 50000 yoke_upper_parsers yoke_oracle)

if(LINUX)
  add_library(kill_on_write MODULE kill_on_write.cpp)
  target_link_libraries(kill_on_write PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(kill_on_write PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                                                 CXX_VISIBILITY_PRESET default)
endif()

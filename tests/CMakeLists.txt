find_package(GTest CONFIG REQUIRED)

# One GoogleTest program for each folder of unit/. The remaining arguments are the libraries under test.
function(yoke_unit_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
  add_executable(test_${folder} ${sources} ${PROJECT_BINARY_DIR}/empty.cpp)
  target_include_directories(test_${folder} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(test_${folder} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  set_target_properties(test_${folder} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  yoke_configure_target(test_${folder})
  add_test(NAME ${folder} COMMAND test_${folder})
endfunction()

# A small program through which the Python tests compare one library with its oracle.
function(yoke_driver name)
  file(GLOB sources CONFIGURE_DEPENDS drivers/${name}.cpp)
  add_executable(${name} ${sources} ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  yoke_configure_target(${name})
endfunction()

# The plain back end that the others are compared with, and weights and models for tests.
yoke_library(yoke_oracle oracle yoke_models)
target_include_directories(yoke_oracle PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# Groups of ranks inside one test program.
add_library(yoke_test_ranks STATIC unit/comm/ranks.cpp)
target_include_directories(yoke_test_ranks PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(yoke_test_ranks PUBLIC yoke_comm GTest::gmock)
yoke_configure_target(yoke_test_ranks)

yoke_unit_tests(base yoke_base)
yoke_unit_tests(hub yoke_hub)
yoke_unit_tests(formats yoke_models)
yoke_unit_tests(tokenizer yoke_tokenizer)
yoke_unit_tests(jinja yoke_chat)
yoke_unit_tests(comm yoke_comm)
yoke_unit_tests(checkpoint yoke_oracle)
yoke_unit_tests(program yoke_oracle yoke_test_ranks)
yoke_unit_tests(cpu yoke_cpu yoke_plan yoke_oracle yoke_test_ranks)
yoke_unit_tests(plan yoke_plan yoke_cpu yoke_oracle)
yoke_unit_tests(cluster yoke_cluster yoke_test_ranks)
yoke_unit_tests(engine yoke_engine)

yoke_driver(hub_driver yoke_hub)
yoke_driver(weights_driver yoke_checkpoint)
yoke_driver(tokenizer_driver yoke_tokenizer)
yoke_driver(template_driver yoke_chat)

add_executable(yoke_ceilings ceilings.cpp)
target_include_directories(yoke_ceilings PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(yoke_ceilings PRIVATE yoke_cpu)
yoke_configure_target(yoke_ceilings)
set_target_properties(yoke_ceilings PROPERTIES UNITY_BUILD OFF)  # Highway makes the file include itself.

add_executable(yoke_guess_cost guess_cost.cpp)
target_link_libraries(yoke_guess_cost PRIVATE yoke_cluster)
yoke_configure_target(yoke_guess_cost)

# The tests of the links use it too.
add_executable(yoke_link_rank link_rank.cpp)
target_link_libraries(yoke_link_rank PRIVATE yoke_comm)
target_compile_options(yoke_link_rank PRIVATE $<$<CONFIG:Release>:-O3>)  # The baseline adds as fast as yoke does.
yoke_configure_target(yoke_link_rank)

if(TARGET yoke_cuda)
  add_library(yoke_gpu_read OBJECT gpu/read.cu)
  target_include_directories(yoke_gpu_read PRIVATE ${PROJECT_SOURCE_DIR}/src)
  add_executable(yoke_gpu_ceilings gpu/ceilings.cpp $<TARGET_OBJECTS:yoke_gpu_read>)
  target_link_libraries(yoke_gpu_ceilings PRIVATE yoke_cuda yoke_models)
  yoke_configure_target(yoke_gpu_ceilings)
endif()

add_executable(yoke_ceilings ceilings.cpp)
target_include_directories(yoke_ceilings PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(yoke_ceilings PRIVATE yoke_cpu)
yoke_configure_target(yoke_ceilings)

# The tests of the links use it too.
add_executable(yoke_link_rank link_rank.cpp)
target_link_libraries(yoke_link_rank PRIVATE yoke_comm)
target_compile_options(yoke_link_rank PRIVATE $<$<CONFIG:Release>:-O3>)  # The baseline adds as fast as yoke does.
yoke_configure_target(yoke_link_rank)
add_dependencies(yoke_ceilings yoke_link_rank)  # run.py needs both.

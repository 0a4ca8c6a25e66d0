add_executable(yoke_ceilings ceilings.cpp)
target_include_directories(yoke_ceilings PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(yoke_ceilings PRIVATE yoke_cpu)
yoke_configure_target(yoke_ceilings)

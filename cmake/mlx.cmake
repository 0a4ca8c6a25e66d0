# MLX is optional: without it there is no --device mlx. MLX_ROOT names the folder that holds its lib/ and include/.
find_package(MLX 0.32.5 CONFIG QUIET)
if(NOT MLX_FOUND)
  message(STATUS "MLX 0.32.5 was not found, so this build has no --device mlx")
endif()

# MLX is optional: without it there is no --device mlx. MLX_ROOT names the folder that holds its lib/ and include/.
find_package(MLX 0.32.5 CONFIG QUIET)
if(NOT MLX_FOUND)
  message(STATUS "MLX 0.32.5 was not found, so this build has no --device mlx")
endif()
if(MLX_FOUND AND APPLE)
  # The wheel names its frameworks by paths inside Xcode.app, which a Mac with only the command line tools lacks. The
  # library links them itself, and finds mlx.metallib beside it.
  set_target_properties(mlx PROPERTIES INTERFACE_LINK_LIBRARIES "")
endif()

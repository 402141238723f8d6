add_subdirectory(cpp)
add_subdirectory(checkpoint)
add_subdirectory(cli)

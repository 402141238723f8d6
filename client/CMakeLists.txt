add_subdirectory(cpp)
add_subdirectory(checkpoint)

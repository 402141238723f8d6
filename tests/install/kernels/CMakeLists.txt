# A project outside mxq that uses its kernels.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX CUDA)

include(../get_mxq.cmake)
get_mxq(kernels)

add_executable(example example.cu promised.cu)
target_link_libraries(example PRIVATE mxq::kernels)
# CUDA_STANDARD 20 would say this, from CMake 3.25.2 on.
target_compile_options(example PRIVATE -std=c++20)

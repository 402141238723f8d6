# A project outside mxq that uses its client.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

include(../get_mxq.cmake)
get_mxq(client)

add_executable(example example.cc promised.cc)
target_link_libraries(example PRIVATE mxq::client)

cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

find_package(spool REQUIRED COMPONENTS distributed)
add_executable(count_ranks count_ranks.cpp)
target_link_libraries(count_ranks PRIVATE spool::distributed)

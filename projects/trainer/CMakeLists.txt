cmake_minimum_required(VERSION 3.22)
project(trainer CXX)

find_package(spool REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE spool::spool)

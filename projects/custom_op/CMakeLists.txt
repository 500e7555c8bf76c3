cmake_minimum_required(VERSION 3.22)
project(custom_op CXX)

find_package(spool REQUIRED)

add_library(kepler kepler.cpp)
target_include_directories(kepler PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kepler PUBLIC spool::spool)

enable_testing()
add_executable(kepler_test kepler_test.cpp)
target_link_libraries(kepler_test PRIVATE kepler)
add_test(NAME kepler COMMAND kepler_test)

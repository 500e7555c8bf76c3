cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

# Many projects set this, and a fetched spool inherits it.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${GIT_URL} GIT_TAG "${GIT_TAG}")
  FetchContent_MakeAvailable(spool)
  if(TARGET test_ops OR TARGET train_images OR TARGET spool_cli
     OR EXISTS ${CMAKE_BINARY_DIR}/CPackConfig.cmake)
    message(FATAL_ERROR "a parent project must get no tests, tutorials, command or CPack settings")
  endif()
else()
  find_package(spool REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE spool::spool)

foreach(component image tokenizer)
  if(TARGET spool::${component})
    add_executable(${component} ${component}.cpp)
    target_link_libraries(${component} PRIVATE spool::${component})
  endif()
endforeach()

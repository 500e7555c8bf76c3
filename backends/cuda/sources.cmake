# What the CUDA backend and its emulation in tests/backends/cuda have in common.

file(GLOB_RECURSE SPOOL_GPU_KERNELS CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cpp)
file(GLOB SPOOL_GPU_RUNTIME CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/runtime/*.cpp)

# A plugin links nothing of libspool's, so it has its own copy of Shape's few functions.
function(spool_add_gpu_plugin target)
  add_library(${target} MODULE ${SPOOL_GPU_RUNTIME} ${PROJECT_SOURCE_DIR}/tensor/shape.cpp ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_link_libraries(${target} PRIVATE fmt::fmt Threads::Threads)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20
    CXX_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # A sanitizer's runtime is linked into the program alone.
  if(NOT SPOOL_SANITIZE AND NOT SPOOL_SANITIZE_THREADS)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  spool_set_warnings(${target})
endfunction()

# libspool_cuda.so, which libspool loads when a GPU is first asked for.

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "spool: nvcc was not found, so the CUDA backend is left out")
  return()
endif()

# By default one pass of nvcc's front end serves sm_80, sm_90 and the PTX for later GPUs.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "GPUs to build for; OFF means spool's default")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "spool: CUDA is older than 12, so the CUDA backend is left out")
  return()
endif()

include(sources.cmake)

# nvcc spends seconds on the standard headers, so the kernels go to it as two files of like cost.
set(map_kernels ${SPOOL_GPU_KERNELS})
set(other_kernels ${SPOOL_GPU_KERNELS})
list(FILTER map_kernels INCLUDE REGEX "/map\\.cpp$")
list(FILTER other_kernels EXCLUDE REGEX "/map\\.cpp$")
foreach(group map_kernels other_kernels)
  list(TRANSFORM ${group} REPLACE "^.*/cuda/kernels/(.+)$" "#include <spool/backends/cuda/kernels/\\1>\n")
  string(JOIN "" includes ${${group}})
  file(CONFIGURE OUTPUT ${group}.cu CONTENT "${includes}")
endforeach()

file(GLOB vendor_sources CONFIGURE_DEPENDS vendor/*.cpp vendor/*.cu)
spool_add_gpu_plugin(spool_cuda ${vendor_sources}
  ${CMAKE_CURRENT_BINARY_DIR}/map_kernels.cu ${CMAKE_CURRENT_BINARY_DIR}/other_kernels.cu)
target_include_directories(spool_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(spool_cuda PRIVATE ${CMAKE_DL_LIBS})

# Without fused multiply-adds, formulas round as they do on the CPU.
set(nvcc_options -std=c++20 --expt-relaxed-constexpr --fmad=false)
# nvcc rewrites a type through any alias that it has seen, such as the deprecated std::iterator's.
list(APPEND nvcc_options -Xcompiler=-Wno-deprecated-declarations)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  list(APPEND nvcc_options --gpu-architecture=compute_80 --gpu-code=sm_80,sm_90,compute_80)
endif()
if(SPOOL_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(spool_cuda PRIVATE $<$<CONFIG:>:-O2> "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

# That header is new in cuDNN 9.
find_path(SPOOL_cudnn_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(SPOOL_cudnn_INCLUDE_DIR)
  target_include_directories(spool_cuda SYSTEM PRIVATE ${SPOOL_cudnn_INCLUDE_DIR})
  target_compile_definitions(spool_cuda PRIVATE $<$<COMPILE_LANGUAGE:CXX>:SPOOL_HAS_CUDNN>)
else()
  message(STATUS "spool: cuDNN 9 was not found, so convolution on a GPU is left out")
endif()

# NVIDIA's libraries are loaded at run time: from LD_LIBRARY_PATH, or else from the toolkit.
set_target_properties(spool_cuda PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
install(TARGETS spool_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

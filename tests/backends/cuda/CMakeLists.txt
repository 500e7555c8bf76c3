# Sanitizing the emulation takes minutes, so there it must be asked for.
if(SPOOL_SANITIZE AND NOT SPOOL_CUDA)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/backends/cuda/sources.cmake)

# The backend's own kernels on the host, as two GPUs. It needs no part of CUDA.
file(GLOB emulation_sources CONFIGURE_DEPENDS emulation/*.cpp)
spool_add_gpu_plugin(spool_cuda_emulation ${SPOOL_GPU_KERNELS} ${emulation_sources})
target_include_directories(spool_cuda_emulation PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(spool_cuda_emulation PRIVATE -Og -fno-strict-aliasing -ffp-contract=off)
set_target_properties(spool_cuda_emulation PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Never built: it gives each of those files a compile command of its own, for clang-tidy and editors.
add_library(spool_cuda_files OBJECT EXCLUDE_FROM_ALL ${SPOOL_GPU_KERNELS} ${emulation_sources})
target_link_libraries(spool_cuda_files PRIVATE spool_test_support)

spool_add_tests(cuda)
add_dependencies(test_cuda spool_cuda_emulation)
target_link_libraries(test_cuda PRIVATE ${CMAKE_DL_LIBS})
set_tests_properties(cuda PROPERTIES ENVIRONMENT SPOOL_TEST_DEVICE=cuda SKIP_RETURN_CODE 77)

add_subdirectory(loading)
if(TARGET spool_cuda AND SPOOL_cudnn_INCLUDE_DIR)
  add_subdirectory(vendor)
endif()

if(TARGET spool_cuda)
  spool_add_variant(cuda absent CUDA_VISIBLE_DEVICES=-1 --no-skip "--test-case=without a GPU*")
endif()

# Runs test_<folder> on the emulation, where `name` is the folder and perhaps "_" and a variant.
# AddressSanitizer needs blocks that are exact and not reused.
function(spool_add_emulated name)
  string(REGEX REPLACE "_.*" "" folder ${name})
  add_test(NAME ${name}_emulated COMMAND test_${folder} ${ARGN})
  set(settings SPOOL_TEST_DEVICE=cuda SPOOL_CUDA_LIBRARY=$<TARGET_FILE:spool_cuda_emulation>)
  if(SPOOL_SANITIZE)
    list(APPEND settings SPOOL_CUDA_NO_CACHE=1)
  endif()
  set_tests_properties(${name}_emulated PROPERTIES ENVIRONMENT "${settings}")
endfunction()

spool_add_emulated(cuda)
# These two would take minutes on the host.
spool_add_emulated(ops "--test-case-exclude=*2^31*,large float32 convolutions*")
spool_add_emulated(ops_differential --differential=1)
spool_add_emulated(autograd "--test-case=random programs*,fault:*"
  "--test-case-exclude=*2^31*,*deep*")
spool_add_emulated(nn)

add_subdirectory(bundle)

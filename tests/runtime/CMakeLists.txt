spool_add_tests(runtime)
spool_use_internals(runtime)
spool_add_variant(runtime cuda SPOOL_TEST_DEVICE=cuda "--test-case=on any device*")
if(COMMAND spool_add_emulated)
  spool_add_emulated(runtime "--test-case=on any device*")
endif()
set_tests_properties(runtime PROPERTIES TIMEOUT 600)

add_library(spool_cuda_stale MODULE stale/plugin.cpp)
target_include_directories(spool_cuda_stale PRIVATE ${PROJECT_BINARY_DIR}/include)
target_compile_features(spool_cuda_stale PRIVATE cxx_std_20)
add_dependencies(test_runtime spool_cuda_stale)
spool_add_variant(runtime stale SPOOL_CUDA_LIBRARY=$<TARGET_FILE:spool_cuda_stale> --no-skip
  "--test-case=a CUDA library built from other*")

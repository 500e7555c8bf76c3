target_sources(test_cuda PRIVATE smoke.cpp)

add_library(dlpack_side MODULE dlpack_side.cpp)
target_link_libraries(dlpack_side PRIVATE spool::spool)
spool_set_warnings(dlpack_side)

add_executable(bundle_faults faults.cpp)
target_link_libraries(bundle_faults PRIVATE spool_test_support)
spool_set_warnings(bundle_faults)

# It ends processes in mid-run, so a sanitizer would add only time.
if(NOT SPOOL_SANITIZE AND NOT SPOOL_SANITIZE_THREADS)
  add_test(NAME cuda_bundle COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_run.py
    $<TARGET_FILE:test_cuda> $<TARGET_FILE:bundle_faults> $<TARGET_FILE:spool_cuda_emulation>)
endif()

spool_add_tests(ops *)
spool_use_internals(ops)
set_source_files_properties(pytorch.cpp PROPERTIES COMPILE_DEFINITIONS
  SPOOL_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/pytorch.txt.gz")
foreach(isa avx512 avx2 sse4 portable)
  spool_add_variant(ops ${isa} SPOOL_CPU_ISA=${isa})
endforeach()
spool_add_variant(ops no_lending SPOOL_BUFFER_LENDING=0)
spool_add_variant(ops cuda SPOOL_TEST_DEVICE=cuda)
# Under ThreadSanitizer, these large products would take longer than all the rest.
if(SPOOL_SANITIZE_THREADS)
  set(too_slow --source-file-exclude=*growth.cpp)
endif()
spool_add_variant(ops async SPOOL_TEST_ASYNC=1 "--test-case-exclude=*2^31*" ${too_slow})

# The quick differential test, with another seed for each instruction set.
if(SPOOL_SANITIZE)
  add_test(NAME ops_differential COMMAND test_ops --differential=1)
endif()
set(own_sets avx512 avx2 sse4 portable)
set(onednn_sets ALL AVX2 SSE41 AVX)
set(seeds 1 2 3 4)
foreach(own onednn seed IN ZIP_LISTS own_sets onednn_sets seeds)
  spool_add_variant(ops differential_${own}
    "SPOOL_CPU_ISA=${own};ONEDNN_MAX_CPU_ISA=${onednn};SPOOL_GUARD_MEMORY=1" --differential=${seed})
endforeach()
spool_add_variant(ops differential_cuda SPOOL_TEST_DEVICE=cuda --differential=1)
spool_add_variant(ops guards SPOOL_GUARD_MEMORY=1 --test-suite=guards)

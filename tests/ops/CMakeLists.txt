spool_add_tests(ops)
set_source_files_properties(pytorch.cpp PROPERTIES COMPILE_DEFINITIONS
  SPOOL_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/pytorch.txt.gz")
foreach(isa avx512 avx2 sse4 portable)
  spool_add_variant(ops ${isa} SPOOL_CPU_ISA=${isa})
endforeach()
spool_add_variant(ops no_lending SPOOL_BUFFER_LENDING=0)
spool_add_variant(ops cuda SPOOL_TEST_DEVICE=cuda)
spool_add_variant(ops async SPOOL_TEST_ASYNC=1 "--test-case-exclude=*2^31*")

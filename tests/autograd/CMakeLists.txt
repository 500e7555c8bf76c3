spool_add_tests(autograd)
spool_use_internals(autograd)
spool_add_variant(autograd no_lending SPOOL_BUFFER_LENDING=0 "--test-case-exclude=*2^31*,*deep*")
spool_add_variant(autograd cuda SPOOL_TEST_DEVICE=cuda "--test-case=random programs*,fault:*"
  "--test-case-exclude=*2^31*,*deep*")
foreach(isa avx512 avx2 sse4 portable)
  spool_add_variant(autograd ${isa} SPOOL_CPU_ISA=${isa} "--test-case=fault:*"
    "--test-case-exclude=*2^31*,*deep*")
endforeach()
spool_add_variant(autograd async SPOOL_TEST_ASYNC=1 "--test-case-exclude=*2^31*,*deep*")
spool_add_fusion_variants(autograd)

spool_add_tests(cpu)
spool_use_internals(cpu)
# Its OpenMP flag differs from the precompiled header's.
set_target_properties(test_cpu PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_link_libraries(test_cpu PRIVATE OpenMP::OpenMP_CXX)
spool_add_variant(cpu limited OMP_THREAD_LIMIT=1 --source-file=*callers.cpp)
spool_add_variant(cpu dynamic OMP_DYNAMIC=true --source-file=*callers.cpp)
spool_add_variant(cpu bound OMP_PROC_BIND=true --source-file-exclude=*convolution.cpp)
spool_add_variant(cpu avx2 "SPOOL_CPU_ISA=avx2;DNNL_MAX_CPU_ISA=AVX2")
spool_add_variant(cpu portable "SPOOL_CPU_ISA=portable;DNNL_MAX_CPU_ISA=SSE41"
  --source-file=*callers.cpp)

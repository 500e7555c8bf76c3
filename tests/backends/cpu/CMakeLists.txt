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

find_program(SPOOL_CLANG clang++)
if(SPOOL_CLANG AND SPOOL_HAS_LIBMVEC AND NOT SPOOL_SANITIZE)
  add_test(NAME cpu_libmvec_under_clang COMMAND sh -c "\"$@\" -o libmvec && ./libmvec" sh
    ${SPOOL_CLANG} -std=c++20 -O2 -DSPOOL_HAS_LIBMVEC -I${PROJECT_SOURCE_DIR}
    -I${PROJECT_BINARY_DIR}/include -I${SPOOL_hwy_INCLUDE_DIR}
    ${CMAKE_CURRENT_SOURCE_DIR}/clang/libmvec.cpp ${SPOOL_hwy_LIBRARY} -Wl,--no-as-needed -lmvec)
endif()

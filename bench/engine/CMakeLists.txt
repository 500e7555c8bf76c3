add_executable(bench_engine engine_bench.cpp)
target_link_libraries(bench_engine PRIVATE spool::spool)
spool_set_warnings(bench_engine)

add_executable(csv_bench csv_bench.cpp)
target_link_libraries(csv_bench PRIVATE spool::spool)
spool_set_warnings(csv_bench)

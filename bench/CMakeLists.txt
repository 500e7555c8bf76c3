find_package(benchmark REQUIRED)

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_executable(bench_spool harness.cpp ${cases})
target_link_libraries(bench_spool PRIVATE spool::spool benchmark::benchmark)
spool_set_warnings(bench_spool)

set(SPOOL_LIBTORCH "" CACHE PATH "A folder with libtorch's include/ and lib/, to compare with")
if(SPOOL_LIBTORCH)
  add_executable(bench_libtorch harness.cpp ${cases})
  target_compile_features(bench_libtorch PRIVATE cxx_std_20)
  target_compile_definitions(bench_libtorch PRIVATE BENCH_LIBTORCH)
  target_include_directories(bench_libtorch SYSTEM PRIVATE
    ${SPOOL_LIBTORCH}/include ${SPOOL_LIBTORCH}/include/torch/csrc/api/include)
  target_link_directories(bench_libtorch PRIVATE ${SPOOL_LIBTORCH}/lib)
  # libtorch may bring a newer C++ runtime than the compiler's, which the loader then finds.
  target_link_options(bench_libtorch PRIVATE LINKER:--allow-shlib-undefined)
  target_link_libraries(bench_libtorch PRIVATE benchmark::benchmark torch_cpu c10)
endif()

add_subdirectory(csv)

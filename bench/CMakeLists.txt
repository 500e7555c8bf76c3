find_package(benchmark REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_library(bench_runner OBJECT runner.cpp)
target_compile_features(bench_runner PUBLIC cxx_std_20)
target_link_libraries(bench_runner PUBLIC ${CMAKE_DL_LIBS})
target_include_directories(bench_runner PUBLIC ${PROJECT_SOURCE_DIR})
spool_set_warnings(bench_runner)

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
set(table ${PROJECT_SOURCE_DIR}/tests/ops/table)
list(APPEND cases ${table}/table.cpp ${table}/operands.cpp)
# These only make calls into the library, and are slow to optimise.
set_source_files_properties(${table}/table.cpp cases/layers.cpp PROPERTIES COMPILE_OPTIONS -O1)
add_executable(bench_spool harness.cpp ${cases})
target_link_libraries(bench_spool PRIVATE spool::spool bench_runner)
set_source_files_properties(harness.cpp PROPERTIES COMPILE_DEFINITIONS
  "BENCH_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")
spool_set_warnings(bench_spool)

add_executable(bench_ceilings ceilings.cpp)
target_include_directories(bench_ceilings PRIVATE .)
target_link_libraries(bench_ceilings PRIVATE
  spool::spool spool::hwy OpenMP::OpenMP_CXX benchmark::benchmark)
spool_set_warnings(bench_ceilings)
spool_tune(bench_ceilings)

# Eigen picks its instruction set when it is compiled.
function(add_eigen_program name architecture)
  add_executable(${name} EXCLUDE_FROM_ALL eigen.cpp)
  target_compile_options(${name} PRIVATE ${architecture})
  target_link_libraries(${name} PRIVATE bench_runner Eigen3::Eigen OpenMP::OpenMP_CXX Threads::Threads)
endfunction()
add_eigen_program(bench_eigen -march=native)
add_eigen_program(bench_eigen_avx2 "-march=haswell;-mtune=native")
set_target_properties(bench_eigen_avx2 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

set(SPOOL_LIBTORCH "" CACHE PATH "A folder with libtorch's include/ and lib/, to compare with")
if(SPOOL_LIBTORCH)
  add_executable(bench_libtorch harness.cpp ${cases})
  target_compile_definitions(bench_libtorch PRIVATE BENCH_LIBTORCH)
  target_include_directories(bench_libtorch SYSTEM PRIVATE
    ${SPOOL_LIBTORCH}/include ${SPOOL_LIBTORCH}/include/torch/csrc/api/include)
  target_precompile_headers(bench_libtorch PRIVATE <torch/torch.h>)
  target_link_directories(bench_libtorch PRIVATE ${SPOOL_LIBTORCH}/lib)
  # libtorch may bring a newer C++ runtime than the compiler's, which the loader then finds.
  target_link_options(bench_libtorch PRIVATE LINKER:--allow-shlib-undefined)
  target_link_libraries(bench_libtorch PRIVATE bench_runner torch_cpu c10)
  set_target_properties(bench_libtorch PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_subdirectory(csv)
add_subdirectory(engine)

find_package(doctest REQUIRED)

# Tests spend their time inside the library, so optimising them would only slow the build.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(spool_test_support STATIC ${support_sources})
target_include_directories(spool_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(spool_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# The property is read from the program that is being linked.
target_link_libraries(spool_test_support PUBLIC
  $<IF:$<BOOL:$<TARGET_PROPERTY:SPOOL_USES_INTERNALS>>,spool_internals,spool::spool>
  doctest::doctest fmt::fmt Threads::Threads ZLIB::ZLIB)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(spool_test_support PUBLIC SPOOL_TEST_EMULATED)
endif()
spool_set_warnings(spool_test_support)
# These loops touch every element that the op table checks.
set_source_files_properties(support/op_table.cpp support/random_call.cpp support/row_data.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(support/array.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(support/references.cpp PROPERTIES COMPILE_OPTIONS -O3)
if(SPOOL_SANITIZE)
  # They are not what is under test, and would take longer than it.
  set_property(SOURCE support/array.cpp support/op_table.cpp support/references.cpp
    support/row_data.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()

# One precompiled header serves every test program.
file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
add_executable(spool_test_headers EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
target_link_libraries(spool_test_headers PRIVATE spool_test_support)
spool_precompile(spool_test_headers <doctest/doctest.h> <spool/spool.h>)

function(spool_skip_under_qemu name)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: it is not run under qemu")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

# One program, test_<folder>, from the sources in the calling folder and in the named subfolders.
function(spool_add_tests folder)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${patterns})
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE spool_test_support)
  spool_set_warnings(test_${folder})
  target_precompile_headers(test_${folder} REUSE_FROM spool_test_headers)
  # Instrumented or emulated code would take minutes over 2^31 elements, so doctest reports those
  # cases as skipped.
  if(SPOOL_SANITIZE OR CMAKE_CROSSCOMPILING_EMULATOR)
    set(filter "--test-case-exclude=*2^31*" ${sanitized_filter})
  endif()
  add_test(NAME ${folder} COMMAND test_${folder} ${filter})
endfunction()

# Lets test_<folder> call what libspool does not export. The other programs test the exports too.
function(spool_use_internals folder)
  set_target_properties(test_${folder} PROPERTIES SPOOL_USES_INTERNALS ON)
endfunction()

# Another run of test_<folder>, with a list of settings in its environment. It is skipped on a
# machine that lacks what they ask for.
function(spool_add_variant folder variant settings)
  # Under the sanitizers one run of each program is all that CI has time for.
  if(SPOOL_SANITIZE)
    return()
  endif()
  if(settings MATCHES "SPOOL_CPU_ISA=([^;]+)")
    if(NOT CMAKE_MATCH_1 IN_LIST SPOOL_INSTRUCTION_SETS)
      return()
    endif()
  endif()
  # The other variants run the same kernels again.
  if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT variant MATCHES "^differential")
    spool_skip_under_qemu(${folder}_${variant})
    return()
  endif()
  add_test(NAME ${folder}_${variant} COMMAND test_${folder} ${ARGN})
  set_tests_properties(${folder}_${variant} PROPERTIES ENVIRONMENT "${settings}"
    SKIP_RETURN_CODE 77)
endfunction()

# The same tests with no fusion, and with it at every size.
function(spool_add_fusion_variants folder)
  spool_add_variant(${folder} unfused SPOOL_FUSION=0 "--test-case-exclude=*2^31*")
  spool_add_variant(${folder} fused SPOOL_FUSION=always "--test-case-exclude=*2^31*")
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt backends/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  # These start other Arm programs, which qemu-user cannot, or emulate a GPU as well.
  if(CMAKE_CROSSCOMPILING_EMULATOR AND name MATCHES "^(cli|cuda|debugger|package)$")
    spool_skip_under_qemu(${name})
  else()
    add_subdirectory(${folder})
  endif()
endforeach()

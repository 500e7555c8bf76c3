# Compiler and linker options.

if(SPOOL_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
elseif(SPOOL_SANITIZE_THREADS)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fsanitize=thread>)
  add_link_options(-fsanitize=thread)
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 19)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:--include=${CMAKE_CURRENT_LIST_DIR}/quiet_stable_sort.h>")
endif()

function(spool_set_warnings target)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${SPOOL_WERROR}>:-Werror>>")
endfunction()

# Parsing these is a third of the time that most files take.
function(spool_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <functional>
    <map> <memory> <optional> <span> <stdexcept> <string> <vector> <fmt/core.h> ${ARGN})
  # With a precompiled header, g++ 12 reports false overflows inside std::string.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_compile_options(${target} PRIVATE
      -Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
  endif()
endfunction()

# What SPOOL_CPU_ISA may name on this architecture.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(SPOOL_INSTRUCTION_SETS neon)
else()
  set(SPOOL_INSTRUCTION_SETS avx512 avx2 sse4 portable)
endif()

# Tells Highway which instruction sets to compile each kernel for.
function(spool_choose_kernels target)
  if(SPOOL_INSTRUCTION_SETS STREQUAL "neon")
    # Every 64-bit Arm processor has NEON, so there is nothing to choose at run time. Highway 1.0.3
    # would ask for the crypto extension too, which a Raspberry Pi 4 lacks, unless it is told that
    # it cannot detect features. SVE's vectors have no size, and the kernels keep arrays of vectors.
    target_compile_definitions(${target} PRIVATE HWY_COMPILE_ONLY_STATIC TOOLCHAIN_MISS_SYS_AUXV_H
      "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
    return()
  endif()
  # The x86 targets other than AVX-512, AVX2, SSE4 and plain C++ add build time and no speed. They
  # are named by bit, since their names vary by version.
  set(left_out "HWY_SSSE3|(HWY_SSSE3<<1)|(HWY_SSSE3<<2)|(HWY_AVX3-1)")
  set(names sse4 avx2 avx512)
  set(bits HWY_SSE4 HWY_AVX2 HWY_AVX3)
  foreach(name bit IN ZIP_LISTS names bits)
    if(NOT SPOOL_CPU_KERNELS STREQUAL "all" AND NOT name IN_LIST SPOOL_CPU_KERNELS)
      string(APPEND left_out "|${bit}")
    endif()
  endforeach()
  target_compile_definitions(${target} PRIVATE "HWY_DISABLED_TARGETS=(${left_out})")
endfunction()

function(spool_tune target)
  # The library is optimised even in a parent project that sets no build type.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2> $<$<CONFIG:Release>:-O2>
    -fno-math-errno -fno-semantic-interposition -ffp-contract=off)
  # Intel's JCC erratum: a jump across a 32-byte boundary is kept out of the decoded-uop cache.
  include(CheckCXXCompilerFlag)
  set(aligns_jumps -mbranches-within-32B-boundaries)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    string(PREPEND aligns_jumps "-Wa,")
  endif()
  check_cxx_compiler_flag(${aligns_jumps} SPOOL_CAN_ALIGN_JUMPS)
  if(SPOOL_CAN_ALIGN_JUMPS)
    target_compile_options(${target} PRIVATE ${aligns_jumps})
  endif()
  spool_choose_kernels(${target})
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  endif()
endfunction()

# Compiles each folder's files as one unit, which takes 40% less time. Highway compiles a file once
# for each instruction set, so those stay apart.
function(spool_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPOOL_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  if(SPOOL_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # g++ takes each file of a unit for a header.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
  endif()
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    file(STRINGS ${source} uses_highway REGEX "#include <hwy/" LIMIT_COUNT 1)
    if(NOT uses_highway)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
      # clang-tidy is slower on these with a precompiled header.
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# libspool and the CUDA library must agree on every struct and formula that they share. Both are
# built with a hash of those sources, and a change to any of them makes the build compute it again.

function(spool_write_gpu_source_hash)
  file(GLOB_RECURSE shared CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tensor/*.h
    tensor/shape.cpp backends/*.h backends/*.inc backends/*.cpp backends/*.cu backends/*.cuh)
  list(FILTER shared EXCLUDE REGEX "^backends/cpu/")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared})
  set(hash "")
  foreach(source IN LISTS shared)
    file(SHA256 ${PROJECT_SOURCE_DIR}/${source} part)
    string(SHA256 hash "${hash}${part}")
  endforeach()
  string(SUBSTRING ${hash} 0 16 hash)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/spool/gpu_source_hash.h CONTENT [[
#pragma once

#include <cstdint>

namespace spool::detail {
inline constexpr uint64_t gpu_source_hash = 0x@hash@;
}
]] @ONLY)
endfunction()

spool_write_gpu_source_hash()

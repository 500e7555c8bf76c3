#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "tests/backends/cuda/emulation/other_library.h"

namespace spool::test {

/// Only where `is_emulated()`.
inline const detail::gpu::emulation::OtherLibrary& other_library() {
  static void* const plugin = dlopen(std::getenv("SPOOL_CUDA_LIBRARY"), RTLD_NOW);
  return *reinterpret_cast<decltype(&spool_other_library)>(dlsym(plugin, "spool_other_library"))();
}

}  // namespace spool::test

#pragma once

// The CUDA backend is a library of its own, loaded when a GPU is first asked for, so that a program
// that stays on the CPU loads nothing of NVIDIA's. It calls no function of libspool, which may be
// linked statically. The variable SPOOL_CUDA_LIBRARY names another file to load in its place.

#include <spool/backends/backend.h>
#include <spool/gpu_source_hash.h>

namespace spool::detail {

struct GpuPlugin {
  /// Of the sources that the two libraries share, so that a stale one is refused. It stays first.
  uint64_t source_hash = gpu_source_hash;
  int device_count = 0;
  /// Why there are no devices, if there are none.
  const char* absence = "";
  /// Called once for each device that is used.
  Backend& (*open)(int index) = nullptr;
};

}  // namespace spool::detail

/// The library's one exported function.
extern "C" const spool::detail::GpuPlugin* spool_gpu_plugin();

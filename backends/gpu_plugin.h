#pragma once

// The CUDA backend is a library of its own, loaded when a GPU is first asked for, so that a program
// that stays on the CPU loads nothing of NVIDIA's. It calls no function of libspool, which may be
// linked statically. The variable SPOOL_CUDA_LIBRARY names another file to load in its place.

#include <spool/backends/backend.h>
#include <spool/gpu_source_hash.h>

namespace spool::detail {

class GpuBackend : public Backend {
 public:
  /// Finishes the queued work, and leaves a fault that it found for `wait` to throw.
  virtual void synchronize() = 0;
  /// Called in a forked child, where CUDA does not work and a lock may be held for ever. From then
  /// on only the allocator is reached, by the storages that the child inherited.
  virtual void abandon() noexcept = 0;

 protected:
  ~GpuBackend() = default;
};

/// Why a forked child has no GPU.
inline constexpr const char* absence_after_fork =
    "this process was forked from one that had started CUDA, which does not survive a fork; fork "
    "before the first use of a GPU or of device_count, or start a new program with exec";

struct GpuPlugin {
  /// Of the sources that the two libraries share, so that a stale one is refused. It stays first.
  uint64_t source_hash = gpu_source_hash;
  int device_count = 0;
  /// Why there are no devices, if there are none, and the remedy.
  const char* absence = "";
  /// Called once for each device that is used.
  GpuBackend& (*open)(int index) = nullptr;
};

}  // namespace spool::detail

/// The library's one exported function.
extern "C" const spool::detail::GpuPlugin* spool_gpu_plugin();

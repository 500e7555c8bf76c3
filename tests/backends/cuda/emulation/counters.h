#pragma once

// What the emulation has done so far, on all its GPUs. Tests find it with dlsym.

#include <atomic>
#include <cstdint>

namespace spool::detail::gpu {

struct Counters {
  /// Of spool's own kernels, and not those of NVIDIA's libraries.
  std::atomic<int64_t> launches;
  /// Read or written by instructions that move 16 bytes.
  std::atomic<int64_t> wide_bytes;
};

inline Counters counters;

}  // namespace spool::detail::gpu

extern "C" const spool::detail::gpu::Counters* spool_emulation_counters();

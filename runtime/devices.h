#pragma once

#include <spool/backends/gpu_plugin.h>

namespace spool::detail {

/// As `backend_for`, for a device that is not the CPU.
GpuBackend& gpu_backend_for(Device device);

/// Whether it is a GPU that this process cannot use, because its parent had started CUDA.
bool is_lost_to_fork(Device device);

}  // namespace spool::detail

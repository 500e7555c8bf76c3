#pragma once

#include <cuda_runtime_api.h>
#include <spool/backends/cuda/platform.h>

namespace spool::detail::gpu {

/// Throws an Error that names `what` unless the call succeeded.
void check(cudaError_t status, const char* what);

inline cudaStream_t native(platform::Stream* stream) {
  return reinterpret_cast<cudaStream_t>(stream);
}

}  // namespace spool::detail::gpu

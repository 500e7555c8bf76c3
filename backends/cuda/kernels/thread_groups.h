#pragma once

// What kernels ask of CUDA for threads that work together; see Note [Thread groups]. It is apart
// from threads.h because CUB is slow to compile. The header chosen below defines:
//
//   launch_groups(context, count, layout, kernel)  calls kernel(index, group)
//   ThreadGroup, PerLane<T>

#include <spool/backends/cuda/kernels/threads.h>

#ifdef __CUDACC__
#include <spool/backends/cuda/vendor/thread_groups.cuh>
#else
#include <tests/backends/cuda/emulation/thread_groups.h>
#endif

#pragma once

// What kernels ask of CUDA for threads that work together; see Note [Teams]. It is apart from
// threads.h because CUB is slow to compile. The header chosen below defines:
//
//   launch_teams(job, count, layout, kernel)    calls kernel(index, team)
//   Team, PerLane<T>

#include <spool/backends/cuda/kernels/threads.h>

#ifdef __CUDACC__
#include <spool/backends/cuda/vendor/teams.cuh>
#else
#include <tests/backends/cuda/emulation/teams.h>
#endif

#pragma once

// What every kernel asks of CUDA. The header chosen below defines:
//
//   SPOOL_DEVICE, SPOOL_UNROLL, SPOOL_ROLLED    marks for kernel code
//   SPOOL_DEVICE_CALL                           SPOOL_DEVICE, for a function too large to inline
//   launch_threads(context, count, kernel)      calls kernel(index)
//   load_aligned<V>(address), store_aligned     move a V in device memory by vector instructions,
//                                               which fault unless the address has its alignment
//   compare_and_swap, atomic_add

#ifdef __CUDACC__
#include <spool/backends/cuda/vendor/threads.cuh>
#else
#include <tests/backends/cuda/emulation/threads.h>
#endif

namespace spool::detail::gpu {

/// Records a fault for the next wait to throw, unless one is waiting already.
SPOOL_DEVICE void report(const Reporter& reporter, Fault::Kind kind, int64_t value = 0,
                         int64_t size = 0, int64_t lowest = 0) {
  reporter.flags->last_failed_op = reporter.op_number;
  if (compare_and_swap(&reporter.flags->claimed, 0U, 1U) == 0) {
    *reporter.fault = {kind, reporter.op, value, size, lowest};
  }
}

/// Whether an earlier kernel of the same op has reported a fault.
SPOOL_DEVICE bool has_failed(const Reporter& reporter) {
  return reporter.flags->last_failed_op == reporter.op_number;
}

}  // namespace spool::detail::gpu

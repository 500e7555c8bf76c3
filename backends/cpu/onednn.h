#pragma once

// The calls into oneDNN. What differs between its versions 2.6 and 3 stays in this header.

#include <spool/backends/cpu/parallel.h>
#include <spool/tensor/fail.h>

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>

namespace spool::detail::cpu::onednn {

/// Row-major out = a b + beta * out, where no size is 0. Unlike the matmul primitive it has nothing
/// to create or cache, which would cost milliseconds for each new shape.
inline void sgemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k,
                  const float* a, int64_t a_leading, const float* b, int64_t b_leading, float beta,
                  float* out, int64_t out_leading) {
  share_thread_count();
  const dnnl_status_t status = dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k,
                                          1, a, a_leading, b, b_leading, beta, out, out_leading);
  if (status != dnnl_success) {
    fail("matmul: oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), m, k, k, n);
  }
}

}  // namespace spool::detail::cpu::onednn

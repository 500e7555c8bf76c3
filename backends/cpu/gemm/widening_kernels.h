#pragma once

// The SIMD kernels of half and integer products, which widen b in registers as they read it.

#include <spool/tensor/dtype.h>

#include <cstdint>

namespace spool::detail::cpu {

/// sums += a b, where a is `m` by `k`, b is `k` by `n`, and no size is 0. The sums and a have
/// packed rows, of the kernels' `sum_dtype`. Strides are in elements.
struct WideningGemm {
  int64_t m;
  int64_t n;
  int64_t k;
  const void* a;
  int64_t a_stride;
  const void* b;
  /// From one packed row or column to the next.
  int64_t b_stride;
  void* sums;
  int64_t sums_stride;
};

/// They run on the calling thread. No sum depends on `m`, `n` or its own place in the output.
struct WideningKernels {
  /// float32 for halves. Integers wrap, so they keep their width, except that no instruction
  /// multiplies bytes.
  DType sum_dtype;
  /// For a b with packed rows.
  void (*by_rows)(const WideningGemm&);
  /// For a b with packed columns, and `few_rows` at most.
  void (*by_dots)(const WideningGemm&);
  /// For one row and one column, both packed. Here a has the dtype of b.
  void (*inner_product)(const WideningGemm&);
};

/// `dtype` is that of b: a half or an integer.
WideningKernels widening_kernels(DType dtype);

}  // namespace spool::detail::cpu

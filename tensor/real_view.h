#pragma once

// A complex tensor as real numbers, which is how linear ops and most kernels take it. Nothing here
// carries any history.

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// The narrowest complex dtype that holds a real `dtype`, and otherwise `dtype`.
constexpr DType complex_dtype(DType dtype) { return promote_types(dtype, complex64); }

/// The memory of a complex tensor, with a last axis for the real and the imaginary part.
Tensor alias_as_real(const Tensor& z);
/// Whether a last axis of size 2 lies in memory as the parts of complex numbers do.
bool has_complex_layout(const Tensor& pairs);
/// The inverse of `alias_as_real`, for float32 or float64 that `has_complex_layout`.
Tensor alias_as_complex(const Tensor& pairs);

/// The error of an op that has no meaning for complex numbers.
[[noreturn]] void refuse_complex(const char* op, DType dtype);

inline void check_not_complex(const char* op, DType dtype) {
  if (is_complex(dtype)) refuse_complex(op, dtype);
}

}  // namespace spool::detail

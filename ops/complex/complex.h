#pragma once

// Making complex tensors and taking them apart. Most other ops take them too.

#include <spool/tensor/tensor.h>

namespace spool {

/// `real` + i `imag`, from floating tensors, which broadcast and promote.
Tensor complex(const Tensor& real, const Tensor& imag);
/// The numbers with magnitude `abs` and this `angle`, in radians.
Tensor polar(const Tensor& abs, const Tensor& angle);

/// `linspace` between ends that may be complex. It is then complex64 by default.
Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps,
                const TensorOptions& options = {});

/// A view of the real parts. A real tensor is its own.
Tensor real(const Tensor& z);
/// A view of the imaginary parts of a complex tensor.
Tensor imag(const Tensor& z);
/// A view with a new last axis of size 2, for the real and the imaginary part.
Tensor view_as_real(const Tensor& z);
/// The inverse of `view_as_real`, for float32 or float64 whose pairs are adjacent in memory.
Tensor view_as_complex(const Tensor& pairs);

/// The conjugates, in new memory. A real tensor is returned as it is.
Tensor conj(Tensor z);
/// The conjugate of `mT`.
Tensor mH(const Tensor& z);
/// The same as `mH`.
Tensor adjoint(const Tensor& z);

/// The argument, from -pi to pi. That of a real number is 0 or pi.
Tensor angle(const Tensor& z);
/// z / |z|, and 0 at 0. For a real tensor it is `sign`.
Tensor sgn(const Tensor& z);

/// The inner product of two vectors, with the first conjugated.
Tensor vdot(const Tensor& a, const Tensor& b);

}  // namespace spool

#pragma once

// Views between complex tensors and real ones.
//
// Note [Complex gradients]
// As in PyTorch, the gradient of z = x + iy is dL/dx + i dL/dy. So the real view of a gradient is
// the gradient of the real view, a real input takes the real part, and the rule of a holomorphic
// function multiplies by the conjugate of its derivative.
//
// Where one of a view and its base is complex and the other is real, the view's window (see
// Note [Views and writes]) is that of its real view in the base's real view.

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// `view_as_real` of a complex tensor, and otherwise `x`.
Tensor as_real(const Tensor& x);
/// `view_as_complex` of checked `pairs`, or of a copy if their layout does not allow that.
Tensor as_complex(const Tensor& pairs);

}  // namespace spool::detail

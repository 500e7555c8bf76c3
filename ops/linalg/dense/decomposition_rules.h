#pragma once

// The gradient of A from those of its decompositions, which come in the order of the results.

#include <spool/ops/support.h>

namespace spool::detail {

Tensor qr_gradient(const Gradients& grads, const Tensor& Q, const Tensor& R);
Tensor svd_gradient(const Gradients& grads, const Tensor& U, const Tensor& S, const Tensor& Vh);
Tensor eigh_gradient(const Gradients& grads, const Tensor& w, const Tensor& V);
/// It is complex even for a real A.
Tensor eig_gradient(const Gradients& grads, const Tensor& w, const Tensor& V);

}  // namespace spool::detail

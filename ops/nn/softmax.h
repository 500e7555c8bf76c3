#pragma once

#include <spool/tensor/tensor.h>

namespace spool {

/// exp(x) scaled to sum to 1 along `dim`, without overflow.
Tensor softmax(const Tensor& x, int64_t dim);
/// The logarithm of `softmax`, accurate where that would round to 0.
Tensor log_softmax(const Tensor& x, int64_t dim);

}  // namespace spool

#pragma once

#include <spool/ops/nn/convolution.h>

namespace spool::detail {

/// `conv1d` or `conv2d` and then `relu` as one kernel, with the same bits. It gives an undefined
/// tensor where the separate ops must run: on other devices, for other dtypes than float32, and
/// wherever something is to be recorded.
Tensor rectified_convolution(int64_t axes, const Tensor& x, const Tensor& weight,
                             const Tensor& bias, const ConvOptions& options);

}  // namespace spool::detail

#pragma once

#include <spool/tensor/tensor.h>

namespace spool {

/// Gives mean 0 and variance 1 over the last axes, which have `normalized_shape`, and then applies
/// `weight` and `bias`, which have that shape or are undefined.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of `x` [N, C, ...]. In training it uses the batch's statistics and
/// updates the running ones, if they are defined; otherwise it uses the running ones.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {});

}  // namespace spool

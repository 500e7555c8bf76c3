#pragma once

// What layer, RMS, batch, group and instance norm share.

#include <spool/ops/support.h>

namespace spool::detail::norms {

/// Smaller planes would leave most of a vector empty.
inline constexpr int64_t fewest_pixels = 16;

/// Throws unless `parameter` is undefined, or has `shape` and a dtype that suits `x`.
void check_parameter(const char* op, const char* name, const Tensor& parameter, const Shape& shape,
                     const Tensor& x);
void check_eps(const char* op, double eps);
/// Checks `x` [N, C, ...], and a weight and a bias for each channel.
void check_channels(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    double eps);
void check_running_statistics(const char* op, const Tensor& x, const Tensor& running_mean,
                              const Tensor& running_var, bool are_needed);

/// A parameter or a statistic as the kernels take it: contiguous, and at least float32 unless they
/// mix precisions. It may be undefined.
Tensor packed(const Tensor& x);

/// The dtypes in which the kernels take a weight and a bias, and give their gradients.
struct ParameterTypes {
  ParameterTypes(const Tensor& weight, const Tensor& bias);

  DType weight;
  DType bias;
};

/// x * weight + bias, either of which may be undefined.
Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias);

/// The gradients by ops, for a normalisation over `axes`. The backward pass sums those of the
/// weight and bias over the axes that they were broadcast along.
Gradients composed_gradients(const Tensor& grad, const Tensor& x, const Tensor& weight,
                             const Dims& axes, double eps, bool centers = true);

}  // namespace spool::detail::norms

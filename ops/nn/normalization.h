#pragma once

#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

/// Gives mean 0 and variance 1 over the last axes, which have `normalized_shape`, and then applies
/// `weight` and `bias`, which have that shape or are undefined.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Divides by the root of the mean square over the last axes, which have `normalized_shape`, and
/// then applies `weight`. Unset, `eps` is the epsilon of float64 for that dtype, or else of
/// float32.
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

/// Gives mean 0 and variance 1 to each of `num_groups` groups of channels in each sample of `x`
/// [N, C, ...], and then applies `weight` and `bias`, which are [C] or undefined.
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight = {},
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

struct InstanceNormOptions {
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of each sample of `x` [N, C, ...]. With `use_input_stats` it uses their
/// own statistics and updates the running ones, if they are defined; otherwise it uses those.
Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {},
                     const Tensor& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, const InstanceNormOptions& options = {});

struct NormalizeOptions {
  double p = 2;
  Dims dim = 1;
  double eps = 1e-12;
};

/// `x` divided by its `p`-norm over `dim`, or by `eps` where that is larger.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// The cosine of the angle between `a` and `b` along `dim`. They broadcast, and a length counts as
/// at least `eps`.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);

}  // namespace spool

#pragma once

// RMS, group and instance norm. layers.h has batch norm and layer norm.

#include <spool/nn/layers/layers.h>

#include <optional>

namespace spool::nn {

struct RMSNormOptions {
  std::optional<double> eps = {};
  bool elementwise_affine = true;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

struct InstanceNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

}  // namespace spool::nn

namespace spool::detail {

struct InstanceNormBase : BatchNormBase {
  explicit InstanceNormBase(int64_t num_features, const nn::InstanceNormLayerOptions& options = {});

 protected:
  Tensor normalize_instances(const Tensor& x, int64_t spatial_axes) const;

 private:
  int64_t channels_;
};

}  // namespace spool::detail

namespace spool::nn {

/// See `rms_norm`.
struct RMSNorm {
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  /// So that `RMSNorm norm{{4, 8}}` is read as a shape and not as a copy.
  explicit RMSNorm(std::initializer_list<detail::AnyInteger> shape) : RMSNorm(Shape(shape)) {}
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v) { v("weight", weight); }

  Tensor weight;
  Shape normalized_shape;
  std::optional<double> eps;
};

/// See `group_norm`.
struct GroupNorm : detail::WeightAndBias {
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  int64_t num_groups;
  GroupNormOptions options;
};

/// Instance norm of [N, C, L] or [C, L].
struct InstanceNorm1d : detail::InstanceNormBase {
  using InstanceNormBase::InstanceNormBase;
  Tensor operator()(const Tensor& x) const;
};

/// Instance norm of [N, C, H, W] or [C, H, W].
struct InstanceNorm2d : detail::InstanceNormBase {
  using InstanceNormBase::InstanceNormBase;
  Tensor operator()(const Tensor& x) const;
};

/// Instance norm of [N, C, D, H, W] or [C, D, H, W].
struct InstanceNorm3d : detail::InstanceNormBase {
  using InstanceNormBase::InstanceNormBase;
  Tensor operator()(const Tensor& x) const;
};

}  // namespace spool::nn

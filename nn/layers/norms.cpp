#include <spool/nn/layers/new_parameter.h>
#include <spool/nn/layers/norms.h>
#include <spool/ops/nn/normalization.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/moved_from.h>

namespace spool::detail {

InstanceNormBase::InstanceNormBase(int64_t num_features,
                                   const nn::InstanceNormLayerOptions& options)
    : BatchNormBase(num_features,
                    {options.eps, options.momentum, options.affine, options.track_running_stats}),
      channels_(num_features) {}

Tensor InstanceNormBase::normalize_instances(const Tensor& x, int64_t spatial_axes) const {
  const bool had_tensors = options.affine || options.track_running_stats;
  if (had_tensors && !weight.defined() && !bias.defined() && !running_mean.defined()) {
    refuse_moved_from("InstanceNorm");
  }
  const bool batched = x.ndim() == spatial_axes + 2;
  if ((!batched && x.ndim() != spatial_axes + 1) || x.size(batched ? 1 : 0) != channels_) {
    fail(
        "InstanceNorm: the input must be [N, {0}, ...] or [{0}, ...] with {1} spatial axes, but it "
        "is {2}",
        channels_, spatial_axes, x.shape());
  }
  const Tensor y = instance_norm(
      batched ? x : x.unsqueeze(0), running_mean, running_var, weight, bias,
      {training || !running_mean.defined(), options.momentum.value_or(0), options.eps});
  return batched ? y : y.squeeze(0);
}

}  // namespace spool::detail

namespace spool::nn {

using namespace detail;

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : normalized_shape(normalized_shape), eps(options.eps) {
  if (options.elementwise_affine) weight = constant_parameter("RMSNorm", normalized_shape, 1);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const CalledOp called("RMSNorm");
  return rms_norm(x, normalized_shape, weight, eps);
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : num_groups(num_groups), options(options) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail("GroupNorm: num_groups is {}, but it must be positive and divide the {} channels",
         num_groups, num_channels);
  }
  if (!options.affine) return;
  weight = constant_parameter("GroupNorm", num_channels, 1);
  bias = constant_parameter("GroupNorm", num_channels, 0);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  const CalledOp called("GroupNorm");
  if (options.affine && !weight.defined() && !bias.defined()) refuse_moved_from("GroupNorm");
  return group_norm(x, num_groups, weight, bias, options.eps);
}

Tensor InstanceNorm1d::operator()(const Tensor& x) const {
  const CalledOp called("InstanceNorm1d");
  return normalize_instances(x, 1);
}

Tensor InstanceNorm2d::operator()(const Tensor& x) const {
  const CalledOp called("InstanceNorm2d");
  return normalize_instances(x, 2);
}

Tensor InstanceNorm3d::operator()(const Tensor& x) const {
  const CalledOp called("InstanceNorm3d");
  return normalize_instances(x, 3);
}

}  // namespace spool::nn

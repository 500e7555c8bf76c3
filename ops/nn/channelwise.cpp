#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/nn/channelwise.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <utility>

namespace spool {
namespace {

using namespace detail;

Tensor drop_channels(const Tensor& x, int64_t spatial_axes, double p, bool training,
                     Generator& generator) {
  // `dropout` checks its arguments, and gives `x` itself.
  if (!training || p == 0) return dropout(x, p, false, generator);
  check_floating("dropout", x);
  Shape channels = shape_of(x);
  for (int64_t i = 1; i <= spatial_axes; ++i) channels[x.ndim() - i] = 1;
  const Tensor factors =
      dropout(ones(channels, {compute_type(x.dtype()), x.device()}), p, true, generator);
  return (x * factors).to(x.dtype());
}

constexpr Pointwise prelu_op = pointwise<formula::LeakyRelu>(
    "prelu", Typing::floating_only,
    {uses_a | uses_b, [](Tensor g, const Values& v) { return where(v.x > 0, g, g * v.b); },
     &fused_op<formula::LeakyReluGrad>},
    {uses_a | uses_float32,
     [](Tensor g, const Values& v) { return where(v.x > 0, 0, std::move(g) * v.x); }});

}  // namespace

Tensor dropout1d(const Tensor& x, double p, Flag training, Generator& generator) {
  const CalledOp called("dropout1d");
  if (x.ndim() != 2 && x.ndim() != 3) {
    fail("dropout1d: the input must be [N, C, L] or [C, L], but it is {}", x.shape());
  }
  return drop_channels(x, 1, p, training, generator);
}

Tensor dropout2d(const Tensor& x, double p, Flag training, Generator& generator) {
  const CalledOp called("dropout2d");
  // PyTorch reads three axes as [N, C, L], and its other 2d ops as [C, H, W].
  if (x.ndim() != 4) {
    fail(
        "dropout2d: the input must be [N, C, H, W], but it is {}; unsqueeze(0) a single image, or "
        "use dropout1d for [N, C, L]",
        x.shape());
  }
  return drop_channels(x, 2, p, training, generator);
}

Tensor dropout3d(const Tensor& x, double p, Flag training, Generator& generator) {
  const CalledOp called("dropout3d");
  if (x.ndim() != 4 && x.ndim() != 5) {
    fail("dropout3d: the input must be [N, C, D, H, W] or [C, D, H, W], but it is {}", x.shape());
  }
  return drop_channels(x, 3, p, training, generator);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const CalledOp called("prelu");
  check_floating("prelu", x);
  check_floating("prelu", weight);
  if (weight.dtype() != x.dtype() && weight.dtype() != compute_type(x.dtype())) {
    fail("prelu: the input is {} and the weight is {}; convert one with to()", x.dtype(),
         weight.dtype());
  }
  const int64_t channels = x.ndim() > 1 ? x.size(1) : 1;
  if (weight.ndim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    fail("prelu: the weight must be [1] or [{}] for the input {}, but it is {}", channels,
         x.shape(), weight.shape());
  }
  Shape by_channel = Shape::filled(x.ndim(), 1);
  if (x.ndim() > 1) by_channel[1] = weight.numel();
  return evaluate(prelu_op, x, weight.reshape(by_channel)).to(x.dtype());
}

}  // namespace spool

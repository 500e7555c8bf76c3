// A convolution of volumes is one of images, in which the kernel's depth joins the channels.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/convolution.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/ops/vision/resample.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {

using namespace detail;

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const ConvOptions& given) {
  constexpr const char* op = "conv3d";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, conv3d, input, weight, bias, given);
  const Volumes volumes(op, input);
  const Shape size = check_filters(op, 3, input, weight, given.groups);
  ConvOptions options = given;
  Tensor x = volumes.batch(pad_explicitly(op, input, size, options));
  check_channels(op, input, x, weight, weight.size(1) * options.groups);
  const auto [stride, plane_stride] = volumes.split("stride", options.stride, 1);
  const auto [padding, plane_padding] = volumes.split("padding", options.padding, 0);
  const auto [dilation, plane_dilation] = volumes.split("dilation", options.dilation, 1);
  const kernel::Slide slide = {volumes.split("the kernel size", size, 1).depth, stride, padding,
                               dilation};
  const int64_t depth = window_count(op, "depth", x.size(2), slide, false);

  x = x.movedim(1, -1);
  if (padding > 0) x = pad(x, {0, 0, 0, 0, 0, 0, padding, padding});
  x = x.unflatten(-1, {options.groups, weight.size(1)});
  std::vector<Tensor> taps;
  for (int64_t first = 0; first < extent(slide); first += dilation) {
    taps.push_back(x[{Slice(), Slice(first, first + (depth - 1) * stride + 1, stride)}]);
  }
  // [N * depth, groups * taps * channels of a group, H, W], with the channels last in memory.
  const Tensor images = stack(taps, -2).flatten(-3).flatten(0, 1).movedim(-1, 1);
  const Tensor y = conv2d(images, weight.transpose(1, 2).flatten(1, 2), bias,
                          {plane_stride, plane_padding, plane_dilation, options.groups});
  return volumes.unbatch(y.unflatten(0, {x.size(0), depth}).transpose(1, 2));
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  constexpr const char* op = "conv_transpose3d";
  const CalledOp called(op);
  if (autocasts()) return autocast(op, conv_transpose3d, input, weight, bias, options);
  const Volumes volumes(op, input);
  const Shape size = check_filters(op, 3, input, weight, options.groups);
  const Tensor x = volumes.batch(input);
  check_channels(op, input, x, weight, weight.size(0));
  const int64_t channels = weight.size(1) * options.groups;
  if (bias.defined() && shape_of(bias) != Shape(channels)) {
    fail("{}: the bias must be [{}], but it is {}", op, channels, bias.shape());
  }
  const auto [stride, plane_stride] = volumes.split("stride", options.stride, 1);
  const auto [padding, plane_padding] = volumes.split("padding", options.padding, 0);
  const auto [extra, plane_extra] = volumes.split("output_padding", options.output_padding, 0);
  const auto [dilation, plane_dilation] = volumes.split("dilation", options.dilation, 1);
  const kernel::Slide slide = {volumes.split("the kernel size", size, 1).depth, stride, padding,
                               dilation};
  const int64_t depth = transposed_size(op, x.size(2), slide, extra);

  const Tensor images =
      conv_transpose2d(x.transpose(1, 2).flatten(0, 1), weight.transpose(1, 2).flatten(1, 2), {},
                       {plane_stride, plane_padding, plane_extra, options.groups, plane_dilation});
  // [N, input depth * taps, OH, OW, channels]: the planes that overlap along the result's depth.
  const Tensor planes = images.movedim(1, -1)
                            .unflatten(-1, {options.groups, slide.size, weight.size(1)})
                            .movedim(-2, 1)
                            .flatten(-2)
                            .unflatten(0, {x.size(0), x.size(2)})
                            .flatten(1, 2);
  // A result that cannot fit in memory is refused before any taps are listed.
  allocate(op, {x.size(0), channels, depth, images.size(2), images.size(3)}, x.dtype(), x.device());
  Taps targets(depth);
  for (int64_t plane = 0; plane < planes.size(1); ++plane) {
    const int64_t target = plane / slide.size * stride - padding + plane % slide.size * dilation;
    if (target >= 0 && target < depth) targets.add(target, 1);
    targets.finish_output();
  }
  Tensor y = resample(op, in_float32(planes), 1, targets.transposed());
  if (bias.defined()) {
    check_floating(op, bias);
    y = std::move(y).add(bias);
  }
  return volumes.unbatch(y.to(images.dtype()).movedim(-1, 1));
}

}  // namespace spool

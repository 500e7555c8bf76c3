#include <spool/backends/kernels/col2im.h>
#include <spool/ops/creation.h>
#include <spool/ops/nn/convolution.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace {

using namespace detail;

struct ColumnPlan {
  const char* op;
  std::array<kernel::Slide, 2> slides;
  Pair size;
  Pair windows;
};

Tensor padded_zeros(const ColumnPlan& plan, int64_t batch, int64_t channels,
                    const TensorOptions& options) {
  return zeros({batch, channels, plan.size[0] + 2 * plan.slides[0].padding,
                plan.size[1] + 2 * plan.slides[1].padding},
               options);
}

Tensor inside(const ColumnPlan& plan, const Tensor& padded) {
  return padded.narrow(2, plan.slides[0].padding, plan.size[0])
      .narrow(3, plan.slides[1].padding, plan.size[1]);
}

/// The view [N, C, KH, KW, OH, OW] of the taps of every window.
Tensor taps(const ColumnPlan& plan, const Tensor& padded) {
  const kernel::Slide& height = plan.slides[0];
  const kernel::Slide& width = plan.slides[1];
  const int64_t row = padded.size(3);
  return alias(padded, {{padded.size(0), padded.size(1), height.size, width.size, plan.windows[0],
                         plan.windows[1]},
                        {padded.stride(0), padded.stride(1), height.dilation * row, width.dilation,
                         height.stride * row, width.stride}});
}

Tensor to_images(const ColumnPlan& plan, const Tensor& columns);

Tensor to_columns(const ColumnPlan& plan, const Tensor& images) {
  const Tensor padded = padded_zeros(plan, images.size(0), images.size(1), images.options());
  launch_copy(plan.op, inside(plan, padded), images);
  const Tensor columns = taps(plan, padded).contiguous().flatten(4, 5).flatten(1, 3);
  return record(plan.op, columns, {images}, saved(),
                [plan](const Tensor& grad) { return to_images(plan, grad); });
}

/// The images that `sources`, shaped like `taps`, add up to.
Tensor sum_of_taps(const ColumnPlan& plan, const Tensor& sources) {
  const DType dtype = sources.dtype();
  const Device device = sources.device();
  if (plan.slides[1].stride == 1 && has_kernel<kernel::Col2im>(device, dtype)) {
    const Shape shape = {sources.size(0), sources.size(1), plan.size[0], plan.size[1]};
    Tensor images = allocate(plan.op, shape, dtype, device);
    launch(plan.op, kernel::Col2im{plan.slides[0], plan.slides[1]}, {images},
           {sources.contiguous()});
    return images;
  }
  const DType sum_type = is_half(dtype) ? float32 : dtype;
  const Tensor padded = padded_zeros(plan, sources.size(0), sources.size(1), {sum_type, device});
  const Tensor targets = taps(plan, padded);
  // Windows overlap, but one tap of all the windows does not.
  for (int64_t kh = 0; kh < plan.slides[0].size; ++kh) {
    for (int64_t kw = 0; kw < plan.slides[1].size; ++kw) {
      targets.select(3, kw).select(2, kh).add_(sources.select(3, kw).select(2, kh));
    }
  }
  return inside(plan, padded).to(dtype).contiguous();
}

Tensor to_images(const ColumnPlan& plan, const Tensor& columns) {
  const int64_t height = plan.slides[0].size;
  const int64_t width = plan.slides[1].size;
  const Tensor sources =
      columns.detach().reshape({columns.size(0), columns.size(1) / (height * width), height, width,
                                plan.windows[0], plan.windows[1]});
  return record(plan.op, sum_of_taps(plan, sources), {columns}, saved(),
                [plan](const Tensor& grad) { return to_columns(plan, grad); });
}

}  // namespace

Tensor im2col(const Tensor& x, const Shape& kernel_size, const Im2colOptions& options) {
  const CalledOp called("im2col");
  const Sliding sliding("im2col", 2, x);
  const auto slides =
      sliding.slides(kernel_size, options.stride, options.padding, options.dilation);
  const Tensor images = sliding.to_images(x);
  const Pair size = image_size(images);
  return sliding.from_images(
      to_columns({"im2col", slides, size, sliding.window_counts(size, slides)}, images));
}

Tensor col2im(const Tensor& columns, const Shape& output_size, const Shape& kernel_size,
              const Im2colOptions& options) {
  const CalledOp called("col2im");
  if (columns.ndim() != 2 && columns.ndim() != 3) {
    fail("col2im: the input must be [N, C * KH * KW, windows], or that without N, but it is {}",
         columns.shape());
  }
  const Sliding sliding("col2im", 2, columns.unsqueeze(-1));
  const auto slides =
      sliding.slides(kernel_size, options.stride, options.padding, options.dilation);
  const Pair size = sliding.option("output_size", output_size, 1);
  const Pair windows = sliding.window_counts(size, slides);
  const int64_t window_count = checked_numel("col2im", {windows[0], windows[1]});
  const int64_t tap_count = slides[0].size * slides[1].size;
  if (columns.size(-2) % tap_count != 0 || columns.size(-1) != window_count) {
    fail("col2im: the input is {}, but these options need a multiple of {} rows, and {} columns",
         columns.shape(), tap_count, window_count);
  }
  return sliding.from_images(to_images({"col2im", slides, size, windows},
                                       columns.ndim() == 3 ? columns : columns.unsqueeze(0)));
}

}  // namespace spool

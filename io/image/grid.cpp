#include <spool/io/image/support.h>

namespace spool {
namespace {

using namespace detail::image;
using detail::fail;

Tensor to_unit_range(const Tensor& batch, const MakeGridOptions& options) {
  const Tensor wide = widened(batch);
  if (options.value_range) {
    const auto [low, high] = *options.value_range;
    if (!(low < high)) fail("make_grid: value_range must rise, but is {} to {}", low, high);
    return clamp((wide - low) / (high - low), 0, 1);
  }
  const Dims axes = options.scale_each ? Dims{1, 2, 3} : Dims{0, 1, 2, 3};
  const Tensor low = wide.amin(axes, true);
  const Tensor span = wide.amax(axes, true) - low;
  return (wide - low) / where(span == 0, 1, span);
}

}  // namespace

Tensor make_grid(const Tensor& images, const MakeGridOptions& options) {
  const detail::CalledOp called("make_grid");
  if (images.ndim() < 2 || images.ndim() > 4 || images.numel() == 0) {
    fail("make_grid: it needs a batch [N, C, H, W] or one image, with some pixels, not {}",
         images.shape());
  }
  const int64_t gap = options.padding;
  if (options.nrow < 1 || gap < 0 || gap > max_side) {
    fail("make_grid: nrow {} must be positive, and padding {} from 0 to {}", options.nrow, gap,
         max_side);
  }
  if (!options.normalize && (options.value_range || options.scale_each)) {
    fail("make_grid: value_range and scale_each say how to normalize; set normalize too");
  }
  Tensor batch = images;
  while (batch.ndim() < 4) batch = batch.unsqueeze(0);
  if (options.normalize) batch = to_unit_range(batch, options);
  if (batch.size(1) == 1) batch = batch.expand({-1, 3, -1, -1});
  const int64_t count = batch.size(0);
  // As in torchvision, a single image gets no border.
  if (count == 1) return batch.squeeze(0).clone();

  const int64_t columns = std::min(options.nrow, count);
  const int64_t rows = (count + columns - 1) / columns;
  const Tensor cells = pad(batch, {gap, 0, gap, 0, 0, 0, 0, rows * columns - count},
                           PadMode::constant, options.pad_value);
  const Tensor grid = cells.unflatten(0, {rows, columns})
                          .permute({2, 0, 3, 1, 4})
                          .reshape({-1, rows * height_of(cells), columns * width_of(cells)});
  return pad(grid, {0, gap, 0, gap}, PadMode::constant, options.pad_value);
}

}  // namespace spool

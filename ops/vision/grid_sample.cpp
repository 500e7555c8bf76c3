// The grid becomes taps through elementwise ops, which supply its derivatives. Gathering by taps is
// linear in the input and in the weights, so the derivatives of each pass are the other two.

#include <spool/backends/kernels/resample.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/ops/vision/vision.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {
namespace {

using namespace detail;
using Pass = kernel::WeightedGather::Pass;

/// One pass of kernel::WeightedGather, whose inputs are `a` and `b`, for an x of `x_shape`.
Tensor gather_pass(Pass pass, const Shape& x_shape, const Tensor& positions, const Tensor& a,
                   const Tensor& b) {
  constexpr const char* op = "grid_sample";
  Shape shape = pass == Pass::backward_weights ? positions.shape() : x_shape;
  if (pass == Pass::forward) shape[1] = positions.size(2);
  const Tensor result = allocate(op, shape, a.dtype(), a.device());
  const bool is_empty = a.numel() == 0 || b.numel() == 0;
  if (is_empty || pass == Pass::backward_data) launch_fill(op, result, 0);
  if (!is_empty) {
    launch(op, kernel::WeightedGather{pass}, {result}, {positions, a.contiguous(), b.contiguous()});
  }
  const auto rule = [pass, x_shape](const Tensor& grad, Wanted wanted, const Tensor& positions,
                                    const Tensor& a, const Tensor& b) -> Gradients {
    const auto input = [&](size_t i, Pass next, const Tensor& first, const Tensor& second) {
      return wanted[i] ? gather_pass(next, x_shape, positions, first, second) : Tensor();
    };
    if (pass == Pass::forward) {
      return {input(0, Pass::backward_data, grad, b), input(1, Pass::backward_weights, grad, a)};
    }
    if (pass == Pass::backward_data) {
      return {input(0, Pass::forward, grad, b), input(1, Pass::backward_weights, a, grad)};
    }
    return {input(0, Pass::forward, b, grad), input(1, Pass::backward_data, a, grad)};
  };
  return record(op, result, {a, b}, saved(positions, needed_by(b, a), needed_by(a, b)), rule);
}

/// Moves coordinates in pixels into an axis of `size`, unless zeros lie outside it.
Tensor padded(Tensor at, double size, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::zeros) return at;
  if (options.padding_mode == GridPadding::reflection && size > 1) {
    const double margin = options.align_corners ? 0 : 0.5;
    const double span = size - 1 + 2 * margin;
    const Tensor offset = at + margin;
    at = abs(offset - 2 * span * round(offset.detach() / (2 * span))) - margin;
  }
  // Unlike clamp, this gives no gradient on the border itself.
  return where(at <= 0, 0, where(at >= size - 1, size - 1, at));
}

/// Both are [N, taps, points].
struct GridTaps {
  Tensor positions;
  Tensor weights;
};

/// The taps along an axis of `size` for `coordinates` [N, points]. The positions are floating.
GridTaps axis_taps(const Tensor& coordinates, double size, const GridSampleOptions& options) {
  Tensor at = options.align_corners ? (coordinates + 1) * ((size - 1) / 2)
                                    : (coordinates + 1) * (size / 2) - 0.5;
  if (options.mode != Interpolation::bicubic) at = padded(at, size, options);
  if (options.mode == Interpolation::nearest) {
    return {round(at.detach()).unsqueeze(1), (at * 0 + 1).unsqueeze(1)};
  }
  const Tensor before = floor(at.detach());
  const Tensor t = at - before;
  const Tensor u = 1 - t;
  if (options.mode == Interpolation::bilinear) {
    return {stack({before, before + 1}, 1), stack({u, t}, 1)};
  }
  constexpr double a = -0.75;
  const auto inner = [](const Tensor& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  return {padded(stack({before - 1, before, before + 1, before + 2}, 1), size, options),
          stack({a * t * u * u, inner(t), inner(u), a * u * t * t}, 1)};
}

/// With few channels, listing the taps costs more than summing them. So where nothing is recorded,
/// the commonest form has a kernel that does both. For any other the result is undefined.
Tensor sample_directly(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  constexpr int64_t most_channels = 16;
  if (x.ndim() != 4 || x.size(1) > most_channels || options.mode != Interpolation::bilinear ||
      options.padding_mode == GridPadding::reflection || is_recording({x, grid}) ||
      std::min(x.size(2), x.size(3)) == 1 ||
      x.size(2) * x.size(3) > kernel::SampleBilinear::most_pixels ||
      !has_kernel<kernel::SampleBilinear>(x.device(), x.dtype())) {
    return {};
  }
  const Shape shape = {x.size(0), x.size(1), grid.size(1), grid.size(2)};
  Tensor y = allocate("grid_sample", shape, x.dtype(), x.device());
  const kernel::SampleBilinear kernel = {options.align_corners,
                                         options.padding_mode == GridPadding::border};
  launch("grid_sample", kernel, {y}, {x.contiguous(), grid.contiguous().flatten(1, 2)});
  return y;
}

Tensor sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  if (Tensor y = sample_directly(x, grid, options); y.defined()) return y;
  // Far enough to be outside any image, and finite in every step. A NaN counts as -1.
  constexpr double far = 1e9;
  const Tensor points = grid.flatten(1, -2);
  const Tensor rows = x.flatten(2).mT();
  GridTaps all;
  int64_t stride = 1;
  for (int64_t i = 0; i < grid.size(-1); ++i) {
    const int64_t size = x.size(-1 - i);
    const Tensor given = points.select(2, i).contiguous();
    GridTaps taps = axis_taps(where(isnan(given), -1, given).clamp(-far, far),
                              static_cast<double>(size), options);
    // A tap outside makes the sum over the axes negative.
    const Tensor inside = taps.positions.clamp(0, size - 1);
    taps.positions = where(inside == taps.positions, inside.to(int64).clamp_max(size - 1) * stride,
                           -rows.size(1));
    stride *= size;
    if (i > 0) {
      taps = {(taps.positions.unsqueeze(2) + all.positions.unsqueeze(1)).flatten(1, 2),
              (taps.weights.unsqueeze(2) * all.weights.unsqueeze(1)).flatten(1, 2)};
    }
    all = std::move(taps);
  }
  const Tensor y = gather_pass(Pass::forward, rows.shape(), all.positions.contiguous(),
                               rows.contiguous(), all.weights);
  Shape shape = grid.shape();
  shape.back() = x.size(1);
  const Tensor result = y.view(shape).movedim(-1, 1);
  return x.stride(1) == 1 ? result : result.contiguous();
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const CalledOp called("grid_sample");
  check_floating("grid_sample", x);
  check_floating("grid_sample", grid);
  if ((x.ndim() != 4 && x.ndim() != 5) || grid.ndim() != x.ndim() || grid.size(0) != x.size(0) ||
      grid.size(-1) != x.ndim() - 2) {
    fail(
        "grid_sample: the input is {} and the grid {}; give [N, C, H, W] and [N, OH, OW, 2], or "
        "[N, C, D, H, W] and [N, OD, OH, OW, 3]",
        x.shape(), grid.shape());
  }
  if (std::count(shape_of(x).begin() + 2, shape_of(x).end(), 0) > 0) {
    fail("grid_sample: the input {} has an empty spatial axis", x.shape());
  }
  if (compute_type(x.dtype()) != compute_type(grid.dtype())) {
    fail("grid_sample: the input is {} and the grid is {}; convert one with to()", x.dtype(),
         grid.dtype());
  }
  if (options.mode != Interpolation::bilinear && options.mode != Interpolation::nearest &&
      (options.mode != Interpolation::bicubic || x.ndim() == 5)) {
    fail("grid_sample: the mode must be bilinear or nearest, or for images bicubic");
  }
  const auto steps = [options](const Tensor& x, const Tensor& grid) {
    return sample(x, grid, options);
  };
  return with_halves_widened("grid_sample", x.dtype(), steps, x, grid);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  const CalledOp called("affine_grid");
  if (autocasts()) return autocast("affine_grid", affine_grid, theta, size, align_corners);
  check_floating("affine_grid", theta);
  const int64_t axes = size.size() - 2;
  if ((axes != 2 && axes != 3) || theta.shape() != Shape{size[0], axes, axes + 1} ||
      *std::min_element(size.begin() + 1, size.end()) < 1) {
    fail(
        "affine_grid: theta is {} and the size {}; give [N, 2, 3] and a positive [N, C, H, W], or "
        "[N, 3, 4] and a positive [N, C, D, H, W]",
        theta.shape(), size);
  }
  Tensor matrices = in_float32(theta);
  for (int64_t i = 0; i < axes; ++i) matrices = matrices.unsqueeze(1);
  Tensor grid = matrices.select(-1, axes);
  for (int64_t i = 0; i < axes; ++i) {
    const auto length = static_cast<double>(size[2 + i]);
    const double end = align_corners && length > 1 ? 1 : (length - 1) / length;
    Shape column = Shape::filled(axes + 1 - i, 1);
    column[0] = size[2 + i];
    const Tensor line = linspace(-end, end, size[2 + i], matrices.options()).view(column);
    grid = grid + line * matrices.select(-1, axes - 1 - i);
  }
  return grid.contiguous().to(theta.dtype());
}

}  // namespace spool

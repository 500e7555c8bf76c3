// Every mode of interpolation is separable, so it resamples one axis at a time.

#include <spool/ops/creation.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/pooling.h>
#include <spool/ops/support.h>
#include <spool/ops/vision/resample.h>
#include <spool/ops/vision/vision.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool {
namespace {

using namespace detail;

constexpr const char* op = "interpolate";
/// The bits of fraction in Pillow's weights for bytes, which are also the most in PyTorch's.
constexpr int most_fraction_bits = 22;

struct Axis {
  int64_t from;
  int64_t to;
  /// From an output's position to an input's.
  double scale = static_cast<double>(from) / static_cast<double>(to);
  bool align_corners = false;

  /// Where output `i` lies, if the inputs lie at whole numbers.
  double source(int64_t i) const {
    const auto position = static_cast<double>(i);
    return align_corners ? position * scale : (position + 0.5) * scale - 0.5;
  }
};

double triangle(double distance) { return std::max(1 - distance, 0.0); }

/// Keys' cubic, whose slope at a distance of 1 is `a`.
double cubic(double distance, double a) {
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

std::vector<int64_t> nearest_positions(const Axis& axis, bool exact) {
  std::vector<int64_t> positions(axis.to);
  // Float32 sends a position between two inputs to the same one as in PyTorch, but past 2^23 it
  // would skip inputs.
  const bool is_long = std::max(axis.from, axis.to) > (1 << 23);
  const auto rounded = [is_long](double x) { return is_long ? x : static_cast<float>(x); };
  for (int64_t i = 0; i < axis.to; ++i) {
    const double source = (static_cast<double>(i) + (exact ? 0.5 : 0)) * rounded(axis.scale);
    positions[i] = std::min(static_cast<int64_t>(rounded(source)), axis.from - 1);
  }
  return positions;
}

/// A filter of fixed width, over an input whose ends are repeated.
Taps filter_taps(const Axis& axis, bool is_cubic) {
  const int64_t radius = is_cubic ? 2 : 1;
  Taps taps(axis.from);
  for (int64_t i = 0; i < axis.to; ++i) {
    const double source = axis.source(i);
    const auto before = static_cast<int64_t>(std::floor(source));
    for (int64_t position = before + 1 - radius; position <= before + radius; ++position) {
      const double distance = std::abs(static_cast<double>(position) - source);
      taps.add(std::clamp<int64_t>(position, 0, axis.from - 1),
               is_cubic ? cubic(distance, -0.75) : triangle(distance));
    }
    taps.finish_output();
  }
  return taps;
}

/// A filter that widens as the input shrinks, and is normalised over what lies inside the input.
Taps antialias_taps(const Axis& axis, bool is_cubic) {
  const double stretch = std::max(axis.scale, 1.0);
  const double radius = (is_cubic ? 2 : 1) * stretch;
  Taps taps(axis.from);
  for (int64_t i = 0; i < axis.to; ++i) {
    const double center = (static_cast<double>(i) + 0.5) * axis.scale;
    const int64_t first = std::max<int64_t>(std::llround(center - radius), 0);
    const int64_t end = std::min<int64_t>(std::llround(center + radius), axis.from);
    double total = 0;
    for (int64_t position = first; position < end; ++position) {
      const double distance =
          std::abs(static_cast<double>(position) - center + 0.5) * (1 / stretch);
      const double weight = is_cubic ? cubic(distance, -0.5) : triangle(distance);
      taps.add(position, weight);
      total += weight;
    }
    for (size_t tap = taps.starts.back(); tap < taps.weights.size(); ++tap) {
      taps.weights[tap] /= total;
    }
    taps.finish_output();
  }
  return taps;
}

/// PyTorch weights bytes with as many bits as keep every weight in an int16.
int fraction_bits_for(const Taps& taps) {
  double largest = 0;
  for (const double weight : taps.weights) largest = std::max(largest, weight);
  int bits = 1;
  while (bits < most_fraction_bits && std::round(std::ldexp(largest, bits + 1)) < 1 << 15) ++bits;
  return bits;
}

bool is_nearest(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

Tensor resize_axis(const Tensor& x, int64_t dim, const Axis& axis,
                   const InterpolateOptions& options) {
  const bool is_cubic = options.mode == Interpolation::bicubic;
  const bool is_exact = options.mode == Interpolation::nearest_exact;
  // As in PyTorch, only these heed a scale_factor that leaves the size as it is.
  const bool heeds_scale = is_exact || (is_cubic && !options.antialias);
  if (axis.from == axis.to && (axis.scale == 1 || !heeds_scale)) return x;
  if (!is_nearest(options.mode)) {
    const Taps taps =
        options.antialias ? antialias_taps(axis, is_cubic) : filter_taps(axis, is_cubic);
    const int bits = x.dtype() == uint8 ? fraction_bits_for(taps) : 0;
    return resample(op, x, dim, taps, bits);
  }
  const auto positions = nearest_positions(axis, is_exact);
  const Tensor y = x.detach().index_select(dim, tensor(positions, {.device = x.device()}));
  return record(op, y, {x}, saved(), [positions, dim, from = axis.from](const Tensor& grad) {
    Taps taps(from);
    for (const int64_t position : positions) {
      taps.add(position, 1);
      taps.finish_output();
    }
    return resample(op, in_float32(grad), dim, taps.transposed());
  });
}

void check_mode(const Tensor& x, const InterpolateOptions& options) {
  const Interpolation mode = options.mode;
  check_not_complex(op, x.dtype());
  if (x.ndim() < 3 || x.ndim() > 5) {
    fail("{}: the input must be [N, C] and one to three spatial axes, but it is {}", op, x.shape());
  }
  const bool filters = !is_nearest(mode) && mode != Interpolation::area;
  if (filters &&
      x.ndim() !=
          (mode == Interpolation::linear ? 3 : (mode == Interpolation::trilinear ? 5 : 4))) {
    fail(
        "{}: the mode does not fit the input {}; linear takes [N, C, L], bilinear and bicubic "
        "[N, C, H, W], and trilinear [N, C, D, H, W]",
        op, x.shape());
  }
  if (options.align_corners && !filters) {
    fail("{}: align_corners goes only with linear, bilinear, bicubic and trilinear", op);
  }
  if (options.antialias && mode != Interpolation::bilinear && mode != Interpolation::bicubic) {
    fail("{}: antialias goes only with bilinear and bicubic", op);
  }
  if (mode == Interpolation::area || (filters && x.dtype() != uint8)) check_floating(op, x);
}

std::vector<Axis> plan_axes(const Tensor& x, const InterpolateOptions& options) {
  const std::vector<double>& factors = options.scale_factor.values;
  if (options.size.empty() == factors.empty()) fail("{}: give either size or scale_factor", op);
  const int64_t count = x.ndim() - 2;
  const int64_t given = options.size.size() + std::ssize(factors);
  if (given != 1 && given != count) {
    fail("{}: {} has {} numbers; give one, or one for each spatial axis of {}", op,
         factors.empty() ? "size" : "scale_factor", given, x.shape());
  }
  std::vector<Axis> axes;
  for (int64_t i = 0; i < count; ++i) {
    const auto from = static_cast<double>(x.size(2 + i));
    const double to = factors.empty() ? static_cast<double>(options.size[i % given])
                                      : std::floor(from * factors[i % given]);
    constexpr int64_t most = std::numeric_limits<int32_t>::max();
    if (from == 0 || !(to >= 1 && to <= most)) {
      fail("{}: axis {} of the input {} would get the size {}, but both must be from 1 to {}", op,
           2 + i, x.shape(), to, most);
    }
    Axis axis = {x.size(2 + i), static_cast<int64_t>(to)};
    axis.align_corners = options.align_corners;
    if (options.align_corners) {
      axis.scale = to > 1 ? (from - 1) / (to - 1) : 0;
    } else if (!factors.empty() && !options.recompute_scale_factor) {
      axis.scale = 1 / factors[i % given];
    }
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

Tensor detail::resize_axis_as_pillow(const Tensor& x, int64_t axis, int64_t size, bool is_cubic) {
  return resample("resize", x, axis, antialias_taps({x.size(axis), size}, is_cubic),
                  most_fraction_bits);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const CalledOp called("interpolate");
  check_mode(x, options);
  const std::vector<Axis> axes = plan_axes(x, options);
  const auto count = static_cast<int64_t>(axes.size());
  Shape size;
  for (const Axis& axis : axes) size.push_back(axis.to);
  if (options.mode == Interpolation::area) {
    if (count == 1) return adaptive_avg_pool1d(x, size);
    return count == 2 ? adaptive_avg_pool2d(x, size) : adaptive_avg_pool3d(x, size);
  }
  size.insert(0, x.size(1));
  size.insert(0, x.size(0));
  // A result that cannot fit in memory is refused before any taps are listed.
  if (empty(size, x.options()).numel() == 0) return x.reshape(size);

  const bool channels_are_last = x.size(1) > 1 && x.stride(1) == 1;
  const int64_t first = channels_are_last ? 1 : 2;
  Tensor y = channels_are_last ? x.movedim(1, -1) : x;
  if (!is_nearest(options.mode)) y = in_float32(y);
  // The last axis is the slowest, so it goes when the image is smallest. Bytes are rounded after
  // each axis, so they keep PyTorch's order.
  const auto goes_early = [&](int64_t i) {
    return axes[i].to < axes[i].from && (x.dtype() != uint8 || is_nearest(options.mode));
  };
  for (int64_t i = 0; i < count; ++i) {
    if (goes_early(i)) y = resize_axis(y, first + i, axes[i], options);
  }
  for (int64_t i = count - 1; i >= 0; --i) {
    if (!goes_early(i)) y = resize_axis(y, first + i, axes[i], options);
  }
  y = same_storage(y, x) ? y.clone() : y.to(x.dtype());
  return channels_are_last ? y.movedim(-1, 1) : y;
}

}  // namespace spool

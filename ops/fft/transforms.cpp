#include <spool/backends/kernels/fourier.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/fft/fft.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <cmath>

namespace spool::fft {
namespace {

using namespace detail;

/// What the transform along one axis takes and gives.
enum class Kind { to_complex, real_to_half, half_to_real };
enum class Direction { forward, inverse };

/// Runs the kernel on an `x` of the right dtype and length. Each kind's gradient is another's.
Tensor transform_lines(const char* op, Tensor x, Kind kind, const kernel::Fourier& kernel) {
  Shape shape = x.shape();
  shape[kernel.axis] = kind == Kind::real_to_half ? kernel.length / 2 + 1 : kernel.length;
  const DType dtype = kind == Kind::half_to_real ? real_dtype(x.dtype()) : complex_dtype(x.dtype());
  const bool is_recorded = is_recording({x});
  const bool donates =
      dtype == x.dtype() && !x.requires_grad() && x.is_contiguous() && is_sole_owner(x);
  Tensor y = donates ? x : allocate(op, shape, dtype, x.device());
  launch(op, kernel, {y}, {x});
  if (!is_recorded) return y;

  // A bin of a half spectrum stands for two, unless it is an edge.
  const double weight = kind == Kind::real_to_half ? 0.5 : kind == Kind::half_to_real ? 2 : 1;
  const kernel::Fourier adjoint = {kernel.axis, kernel.length, !kernel.inverse,
                                   kernel.scale * weight, kernel.edge_scale / weight};
  return record(op, y, {x}, saved(), [op, kind, adjoint, is_real = !x.is_complex()](Tensor grad) {
    if (kind == Kind::real_to_half) return transform_lines(op, grad, Kind::half_to_real, adjoint);
    if (kind == Kind::half_to_real) return transform_lines(op, grad, Kind::real_to_half, adjoint);
    Tensor whole = transform_lines(op, std::move(grad), kind, adjoint);
    return is_real ? real(whole) : whole;
  });
}

/// `x` trimmed, or padded with zeros, to `size` on `axis`.
Tensor resized(Tensor x, int64_t axis, int64_t size) {
  const int64_t missing = size - x.size(axis);
  if (missing == 0) return x;
  if (missing < 0) return narrow(x, axis, 0, size);
  Shape padding = Shape::filled(2 * (x.ndim() - axis), 0);
  padding.back() = missing;
  return pad(x, padding);
}

double scale_for(Norm norm, Direction direction, int64_t length) {
  if (norm == Norm::ortho) return 1 / std::sqrt(static_cast<double>(length));
  const bool divides = (norm == Norm::forward) == (direction == Direction::forward);
  return divides ? 1 / static_cast<double>(length) : 1;
}

struct Axis {
  int64_t index;
  /// Of the signal.
  int64_t length;
};

Axis axis_of(const char* op, const Tensor& x, int64_t dim, std::optional<int64_t> given,
             bool is_half_spectrum) {
  const int64_t index = wrap_axis(op, dim, x.ndim());
  const int64_t length = given.value_or(is_half_spectrum ? 2 * (x.size(index) - 1) : x.size(index));
  if (length < 1) {
    fail("{}: cannot transform {} points along axis {} of shape {}; give a length of at least 1",
         op, length, dim, x.shape());
  }
  return {index, length};
}

/// `kind` is that of the last of `axes`. The others are complex transforms.
Tensor transform_axes(const char* op, const Tensor& input, Kind kind, Direction direction,
                      const std::vector<Axis>& axes, Norm norm) {
  if (kind == Kind::real_to_half && input.is_complex()) {
    fail("{}: needs a real input, not {}; take its real(), or use fft or ifft", op, input.dtype());
  }
  const DType complex = complex_dtype(input.dtype());
  const bool stays_real = !input.is_complex() && kind != Kind::half_to_real && !axes.empty();
  Tensor x = to(input, stays_real ? real_dtype(complex) : complex);
  if (axes.empty()) return clone(x);

  const auto step = [&](const Axis& axis, Kind its_kind) {
    const int64_t size = its_kind == Kind::half_to_real ? axis.length / 2 + 1 : axis.length;
    x = transform_lines(op, resized(std::move(x), axis.index, size), its_kind,
                        {axis.index, axis.length, direction == Direction::inverse,
                         scale_for(norm, direction, axis.length)});
  };
  if (kind != Kind::half_to_real) step(axes.back(), kind);
  for (auto axis = axes.rbegin() + 1; axis != axes.rend(); ++axis) step(*axis, Kind::to_complex);
  if (kind == Kind::half_to_real) step(axes.back(), kind);
  return x;
}

Tensor along_one(const char* op, const Tensor& x, Kind kind, Direction direction,
                 const FftOptions& options) {
  const CalledOp called(op);
  const Axis axis = axis_of(op, x, options.dim, options.n, kind == Kind::half_to_real);
  return transform_axes(op, x, kind, direction, {axis}, options.norm);
}

/// `default_count` is how many of the last axes are meant if none is named.
Tensor along_several(const char* op, const Tensor& x, Kind kind, Direction direction,
                     const FftnOptions& options, std::optional<int64_t> default_count = {}) {
  const CalledOp called(op);
  const Shape& lengths = options.s;
  Dims dims = options.dim;
  if (dims.empty()) {
    const int64_t count = default_count.value_or(lengths.empty() ? x.ndim() : lengths.size());
    for (int64_t dim = -count; dim < 0; ++dim) dims.push_back(dim);
  }
  if (!lengths.empty() && lengths.size() != dims.size()) {
    fail("{}: s is {} and dim is {}; give one length for each axis", op, lengths, dims);
  }
  if (dims.empty() && kind != Kind::to_complex) {
    fail("{}: a tensor of shape [] has no axis to transform; add one with unsqueeze", op);
  }
  axis_mask(op, dims, x.ndim());

  std::vector<Axis> axes;
  for (int64_t i = 0; i < dims.size(); ++i) {
    const bool is_given = !lengths.empty() && lengths[i] != -1;
    axes.push_back(axis_of(op, x, dims[i], is_given ? std::optional(lengths[i]) : std::nullopt,
                           kind == Kind::half_to_real && i == dims.size() - 1));
  }
  return transform_axes(op, x, kind, direction, axes, options.norm);
}

}  // namespace

#define SPOOL_TRANSFORM(name, kind, direction)                                        \
  Tensor name(const Tensor& x, const FftOptions& options) {                           \
    return along_one(#name, x, Kind::kind, Direction::direction, options);            \
  }                                                                                   \
  Tensor name##2(const Tensor& x, const FftnOptions& options) {                       \
    return along_several(#name "2", x, Kind::kind, Direction::direction, options, 2); \
  }                                                                                   \
  Tensor name##n(const Tensor& x, const FftnOptions& options) {                       \
    return along_several(#name "n", x, Kind::kind, Direction::direction, options);    \
  }

SPOOL_TRANSFORM(fft, to_complex, forward)
SPOOL_TRANSFORM(ifft, to_complex, inverse)
SPOOL_TRANSFORM(rfft, real_to_half, forward)
SPOOL_TRANSFORM(irfft, half_to_real, inverse)
SPOOL_TRANSFORM(hfft, half_to_real, forward)
SPOOL_TRANSFORM(ihfft, real_to_half, inverse)

}  // namespace spool::fft

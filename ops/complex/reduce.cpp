// Reductions of complex tensors, mostly by the real kernels. Nothing is recorded.

#include <spool/backends/kernels/complex.h>
#include <spool/ops/complex/reduce.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/real_view.h>

namespace spool::detail {
namespace {

using Kind = kernel::Reduce::Kind;

/// The product along `axis`, which is kept, in complex128.
Tensor product_along(const char* op, const Tensor& z, int64_t axis) {
  // With too few lines for the threads, each is cut into pieces.
  constexpr int64_t enough_lines = 16;
  constexpr int64_t piece = 1000;
  const int64_t size = z.size(axis);
  if (size >= enough_lines * piece && z.numel() / size < enough_lines) {
    const int64_t rest = size % piece;
    const Tensor pieces = unflatten(narrow(z, axis, 0, size - rest), axis, {-1, piece});
    const Tensor products = squeeze(product_along(op, pieces, axis + 1), axis + 1);
    return product_along(op, cat({products, narrow(z, axis, size - rest, rest)}, axis), axis);
  }
  Shape shape = shape_of(z);
  shape[axis] = 1;
  Tensor y = allocate(op, shape, complex128, z.device());
  launch(op, kernel::ComplexCumprod{axis, true}, {y}, {z.contiguous()});
  return y;
}

Tensor product_over(const char* op, Tensor z, ReducedAxes axes) {
  const Shape shape = axes.result_shape(shape_of(z));
  if (z.numel() == 0) return ones(shape, z.options());
  Tensor y = allocate(op, shape, z.dtype(), z.device());
  for (int64_t axis = z.ndim() - 1; axis >= 0; --axis) {
    if (axes.has(axis) && z.size(axis) > 1) z = product_along(op, z, axis);
  }
  launch_copy(op, alias_as(y, shape_of(z)), z);
  return y;
}

}  // namespace

Tensor reduce_complex(const char* op, const kernel::Reduce& kernel, const Tensor& z,
                      ReducedAxes axes) {
  const Tensor values = z.detach();
  const auto of_parts = [&] { return reduce(op, kernel, alias_as_real(z), axes); };
  switch (kernel.kind) {
    case Kind::sum:
      return alias_as_complex(of_parts());
    case Kind::sum_of_numbers:
      return reduce(op, {Kind::sum}, where(isnan(values), 0, values), axes);
    case Kind::prod:
      return product_over(op, values, axes);
    case Kind::count_nonzero:
      return reduce(op, kernel, values != 0, axes);
    case Kind::sum_of_magnitudes:
      return reduce(op, {Kind::sum}, abs(values), axes);
    case Kind::sum_of_squares:
    case Kind::sum_of_squared_deviations: {
      const Tensor parts = of_parts();
      const Tensor re = select(parts, -1, 0);
      const Tensor im = select(parts, -1, 1);
      return kernel.root ? hypot(re, im) : re + im;
    }
    default:
      refuse_complex(op, z.dtype());
  }
}

}  // namespace spool::detail

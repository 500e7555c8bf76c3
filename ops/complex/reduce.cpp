// Reductions of complex tensors, by real kernels and elementwise ops. Nothing is recorded.

#include <spool/ops/complex/reduce.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/real_view.h>

namespace spool::detail {
namespace {

using Kind = kernel::Reduce::Kind;

/// Multiplies one half of `axis` by the other until one position is left.
Tensor product_along(Tensor z, int64_t axis) {
  for (int64_t size = z.size(axis); size > 1; size /= 2) {
    const int64_t half = size / 2;
    const Tensor products = narrow(z, axis, 0, half) * narrow(z, axis, half, half);
    if (size % 2 != 0) narrow(products, axis, 0, 1).mul_(narrow(z, axis, size - 1, 1));
    z = products;
  }
  return z;
}

Tensor product_over(const char* op, Tensor z, ReducedAxes axes) {
  const Shape shape = axes.result_shape(shape_of(z));
  if (z.numel() == 0) return ones(shape, options_of(z));
  for (const int64_t axis : axes.dims()) z = product_along(z, axis);
  Tensor y = allocate(op, shape, z.dtype(), z.device());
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

// The order of a spectrum's bins, and their frequencies.

#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/fft/fft.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <cmath>

namespace spool::fft {
namespace {

using namespace detail;

Tensor shifted(const char* op, const Tensor& x, const Dims& given, int64_t sign) {
  const CalledOp called(op);
  const Dims dims = given.empty() ? all_axes(x.ndim()) : given;
  if (dims.empty()) return clone(x);
  Shape shifts;
  for (const int64_t dim : dims)
    shifts.push_back(sign * (x.size(wrap_axis(op, dim, x.ndim())) / 2));
  return roll(x, shifts, dims);
}

Tensor frequencies(const char* op, int64_t n, double d, bool is_onesided,
                   const TensorOptions& options) {
  const CalledOp called(op);
  const DType dtype = options.dtype.value_or(float32);
  if (!is_differentiable(dtype)) refuse_dtype(op, dtype, UnionOf<FloatingTypes, ComplexTypes>());
  if (n < (is_onesided ? 1 : 0) || d == 0 || !std::isfinite(d)) {
    fail("{}: n is {} and d is {}; give a positive n, and a finite d other than 0", op, n, d);
  }
  const int64_t half = n / 2;
  const double step = 1 / (static_cast<double>(std::max<int64_t>(n, 1)) * d);
  // Ending between two steps keeps rounding from changing the count.
  Tensor values = arange(0, (static_cast<double>(half) + 0.5) * step, step,
                         {real_dtype(dtype), options.device});
  if (!is_onesided)
    values = cat({narrow(values, 0, 0, n - half), -flip(narrow(values, 0, 1, half), 0)});
  return finish_creation(to(values, dtype), options);
}

}  // namespace

Tensor fftshift(const Tensor& x, const Dims& dims) { return shifted("fftshift", x, dims, 1); }
Tensor ifftshift(const Tensor& x, const Dims& dims) { return shifted("ifftshift", x, dims, -1); }

Tensor fftfreq(int64_t n, double d, const TensorOptions& options) {
  return frequencies("fftfreq", n, d, false, options);
}
Tensor fftfreq(int64_t n, const TensorOptions& options) { return fftfreq(n, 1, options); }

Tensor rfftfreq(int64_t n, double d, const TensorOptions& options) {
  return frequencies("rfftfreq", n, d, true, options);
}
Tensor rfftfreq(int64_t n, const TensorOptions& options) { return rfftfreq(n, 1, options); }

}  // namespace spool::fft

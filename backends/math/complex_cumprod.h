#pragma once

#include <spool/backends/kernels/complex.h>
#include <spool/backends/math/scalar_math.h>

namespace spool::detail::math {

/// The work of a ComplexCumprod, as independent lines along its axis.
template <class Z>
struct CumprodLines {
  CumprodLines(const kernel::ComplexCumprod& kernel, const Operands& operands)
      : out(operands.out().as<Z>()),
        in(operands.in().as<Z>()),
        length(operands.in().shape[kernel.axis]),
        count(operands.in().numel / length) {
    for (int64_t axis = kernel.axis + 1; axis < operands.in().ndim(); ++axis) {
      step *= operands.in().shape[axis];
    }
  }

  /// Runs up to `Width` neighbouring lines, from `line` and before `end`, and returns how many.
  template <int Width>
  SPOOL_HOST_DEVICE int64_t run(int64_t line, int64_t end) const {
    const int64_t column = line % step;
    int64_t width = step - column < end - line ? step - column : end - line;
    if (width > Width) width = Width;
    Complex<double> products[Width];
    int64_t at = line / step * length * step + column;
    for (int64_t i = 0; i < length; ++i, at += step) {
      for (int64_t k = 0; k < width; ++k) {
        const Complex<double> z(in[at + k].re, in[at + k].im);
        Complex<double>& p = products[k];
        p = i == 0 ? z : Complex<double>(p.re * z.re - p.im * z.im, p.re * z.im + p.im * z.re);
        out[at + k] = Z(static_cast<RealOf<Z>>(p.re), static_cast<RealOf<Z>>(p.im));
      }
    }
    return width;
  }

  SPOOL_HOST_DEVICE void operator()(int64_t line) const { run<1>(line, line + 1); }

  Z* out;
  const Z* in;
  int64_t length;
  int64_t count;
  /// From one element of a line to the next.
  int64_t step = 1;
};

}  // namespace spool::detail::math

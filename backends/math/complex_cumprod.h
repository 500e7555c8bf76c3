#pragma once

#include <spool/backends/kernels/complex.h>
#include <spool/backends/math/scalar_math.h>

namespace spool::detail::math {

/// The work of a ComplexCumprod, as independent lines along its axis.
template <class Z>
struct CumprodLines {
  CumprodLines(const kernel::ComplexCumprod& kernel, const Operands& operands)
      : out(kernel.only_last ? nullptr : operands.out().as<Z>()),
        last(kernel.only_last ? operands.out().as<Complex<double>>() : nullptr),
        in(operands.in().as<Z>()),
        length(operands.in().shape[kernel.axis]),
        count(operands.in().numel / length) {
    for (int64_t axis = kernel.axis + 1; axis < operands.in().ndim(); ++axis) {
      step *= operands.in().shape[axis];
    }
  }

  /// Runs `width` lines from `line` on, which are at most `Width` and lie `apart`.
  template <int Width>
  SPOOL_HOST_DEVICE void run(int64_t line, int64_t width = Width, int64_t apart = 1) const {
    Complex<double> products[Width];
    int64_t at = line / step * length * step + line % step;
    for (int64_t i = 0; i < length; ++i, at += step) {
      for (int64_t k = 0; k < width; ++k) {
        const Complex<double> z(in[at + k * apart].re, in[at + k * apart].im);
        Complex<double>& p = products[k];
        p = i == 0 ? z : Complex<double>(p.re * z.re - p.im * z.im, p.re * z.im + p.im * z.re);
        if (out == nullptr) continue;
        out[at + k * apart] = Z(static_cast<RealOf<Z>>(p.re), static_cast<RealOf<Z>>(p.im));
      }
    }
    for (int64_t k = 0; last != nullptr && k < width; ++k) last[line + k] = products[k];
  }

  SPOOL_HOST_DEVICE void operator()(int64_t line) const { run<1>(line); }

  /// One of these two is null.
  Z* out;
  Complex<double>* last;
  const Z* in;
  int64_t length;
  int64_t count;
  /// From one element of a line to the next.
  int64_t step = 1;
};

}  // namespace spool::detail::math

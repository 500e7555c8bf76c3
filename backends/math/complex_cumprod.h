#pragma once

#include <spool/backends/kernels/complex.h>
#include <spool/backends/math/scalar_math.h>

namespace spool::detail::math {

template <class T>
SPOOL_HOST_DEVICE Complex<double> wide_product(Complex<double> z, Complex<T> w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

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

  SPOOL_HOST_DEVICE int64_t start_of(int64_t line) const {
    return line / step * length * step + line % step;
  }

  /// Runs `width` lines that lie side by side, at most `Width`.
  template <int Width>
  SPOOL_HOST_DEVICE void run(int64_t line, int64_t width) const {
    Complex<double> products[Width];
    for (int64_t i = 0, at = start_of(line); i < length; ++i, at += step) {
      for (int64_t k = 0; k < width; ++k) {
        const Z z = in[at + k];
        Complex<double>& p = products[k];
        p = i == 0 ? Complex<double>(z.re, z.im) : wide_product(p, z);
        if (out == nullptr) continue;
        out[at + k] = Z(static_cast<RealOf<Z>>(p.re), static_cast<RealOf<Z>>(p.im));
      }
    }
    for (int64_t k = 0; last != nullptr && k < width; ++k) last[line + k] = products[k];
  }

  SPOOL_HOST_DEVICE void operator()(int64_t line) const { run<1>(line, 1); }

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

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/complex_cumprod.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/complex/cumprod.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t strip = 256;
/// A multiple of any vector's lanes.
constexpr int64_t unit = 16;

/// The product of each column, rounded as by `CumprodLines`. `columns` is a multiple of `unit`.
template <class T>
HWY_INLINE void multiply_columns(const Complex<T>* z, int64_t rows, int64_t columns, int64_t stride,
                                 Complex<double>* products) {
  const hn::CappedTag<double, unit> d;
  const hn::Rebind<T, decltype(d)> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  HWY_ALIGN double re[strip];
  HWY_ALIGN double im[strip];
  for (int64_t k = 0; k < columns; ++k) re[k] = z[k].re, im[k] = z[k].im;
  for (int64_t row = 1; row < rows; ++row) {
    for (int64_t k = 0; k < columns; k += lanes) {
      hn::Vec<decltype(narrow)> given_re, given_im;
      hn::LoadInterleaved2(narrow, &z[row * stride + k].re, given_re, given_im);
      hn::Vec<decltype(d)> x, y;
      if constexpr (std::is_same_v<T, float>) {
        x = hn::PromoteTo(d, given_re), y = hn::PromoteTo(d, given_im);
      } else {
        x = given_re, y = given_im;
      }
      const auto a = hn::Load(d, re + k), b = hn::Load(d, im + k);
      hn::Store(hn::Sub(hn::Mul(a, x), hn::Mul(b, y)), d, re + k);
      hn::Store(hn::Add(hn::Mul(a, y), hn::Mul(b, x)), d, im + k);
    }
  }
  for (int64_t k = 0; k < columns; ++k) products[k] = {re[k], im[k]};
}

bool is_normal(Complex<double> z) { return std::isnormal(std::abs(z.re) + std::abs(z.im)); }

/// The product of a packed line, taken as `unit` columns. These can leave the range though the
/// running product does not, and then it returns false.
template <class T>
bool multiply_line(const Complex<T>* z, int64_t length, Complex<double>& product) {
  Complex<double> parts[unit];
  multiply_columns(z, length / unit, unit, unit, parts);
  product = parts[0];
  for (int64_t k = 1; k < unit; ++k) product = math::wide_product(product, parts[k]);
  for (int64_t k = length - length % unit; k < length; ++k) {
    product = math::wide_product(product, z[k]);
  }
  return is_normal(product) && std::all_of(parts, parts + unit, is_normal);
}

template <class Z>
void run_lines(const math::CumprodLines<Z> lines, int64_t line, int64_t end) {
  while (line < end) {
    int64_t width = std::min({strip, end - line, lines.step - line % lines.step});
    const Z* first = lines.in + lines.start_of(line);
    if (lines.last != nullptr && width >= unit) {
      width -= width % unit;
      multiply_columns(first, lines.length, width, lines.step, lines.last + line);
    } else if (lines.step > 1) {
      lines.template run<strip>(line, width);
    } else if (lines.last == nullptr || lines.length < 2 * unit ||
               !multiply_line(first, lines.length, lines.last[line])) {
      lines(line);
    }
    line += width;
  }
}

}  // namespace

void run_complex_cumprod(const kernel::ComplexCumprod& kernel, const Operands& operands) {
  dispatch<ComplexTypes>(operands.op, operands.in().dtype, [&]<class Z>() {
    const math::CumprodLines<Z> lines(kernel, operands);
    parallel_for(lines.count, grain_for(lines.length),
                 [&](int64_t begin, int64_t end) { run_lines(lines, begin, end); });
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(run_complex_cumprod);

void run(const kernel::ComplexCumprod& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(run_complex_cumprod)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif

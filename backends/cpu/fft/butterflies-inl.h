// Vectors of complex numbers, and the butterflies of a block. Include it after <hwy/highway.h>,
// once for each target.

#if defined(SPOOL_FFT_BUTTERFLIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_FFT_BUTTERFLIES_INL_H
#undef SPOOL_FFT_BUTTERFLIES_INL_H
#else
#define SPOOL_FFT_BUTTERFLIES_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/fft/loops.h>
#include <spool/backends/cpu/simd/square-inl.h>

#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// An element of a block.
template <class T>
struct ComplexVector {
  using D = hn::ScalableTag<T>;
  using Z = ComplexVector;
  /// In values of T.
  static constexpr int64_t size = 2 * lanes<T>;

  hn::Vec<D> re;
  hn::Vec<D> im;

  static HWY_INLINE Z all(Complex<T> z) { return {hn::Set(D(), z.re), hn::Set(D(), z.im)}; }
  static HWY_INLINE Z load(const T* block, int64_t place) {
    return {hn::LoadU(D(), block + place * size), hn::LoadU(D(), block + place * size + lanes<T>)};
  }
  HWY_INLINE void store(T* block, int64_t place) const {
    hn::Store(re, D(), block + place * size);
    hn::Store(im, D(), block + place * size + lanes<T>);
  }

  HWY_INLINE Z operator+(Z z) const { return {hn::Add(re, z.re), hn::Add(im, z.im)}; }
  HWY_INLINE Z operator-(Z z) const { return {hn::Sub(re, z.re), hn::Sub(im, z.im)}; }
  HWY_INLINE Z operator*(Z z) const {
    return {hn::NegMulAdd(im, z.im, hn::Mul(re, z.re)), hn::MulAdd(re, z.im, hn::Mul(im, z.re))};
  }
  HWY_INLINE Z plus_i_times(Z z) const { return {hn::Sub(re, z.im), hn::Add(im, z.re)}; }
  HWY_INLINE Z minus_i_times(Z z) const { return {hn::Add(re, z.im), hn::Sub(im, z.re)}; }
  HWY_INLINE Z plus_multiple(T factor, Z z) const {
    const auto all = hn::Set(D(), factor);
    return {hn::MulAdd(all, z.re, re), hn::MulAdd(all, z.im, im)};
  }
  HWY_INLINE Z times_parts(T real, T imag) const {
    return {hn::Mul(re, hn::Set(D(), real)), hn::Mul(im, hn::Set(D(), imag))};
  }
  HWY_INLINE Z conjugate() const { return {re, hn::Neg(im)}; }
};

/// The elements of one butterfly, which it reads and then overwrites.
template <class T, bool has_twiddles>
struct Butterfly {
  using Z = ComplexVector<T>;

  T* first;
  int64_t span;
  const Complex<T>* twiddles;

  HWY_INLINE Z get(int i) const { return Z::load(first, i * span); }
  HWY_INLINE void set(int i, Z z) const {
    (has_twiddles && i > 0 ? z * Z::all(twiddles[i - 1]) : z).store(first, i * span);
  }

  /// Writes the transform of four values to every `step`th result from `start`.
  HWY_INLINE void set_four(int start, int step, Z a, Z b, Z c, Z d) const {
    const Z even = a + c;
    const Z odd = b + d;
    set(start, even + odd);
    set(start + 2 * step, even - odd);
    set(start + step, (a - c).minus_i_times(b - d));
    set(start + 3 * step, (a - c).plus_i_times(b - d));
  }

  HWY_INLINE void of_eight() const {
    Z sums[4];
    Z differences[4];
    SPOOL_UNROLL for (int i = 0; i < 4; ++i) {
      sums[i] = get(i) + get(i + 4);
      differences[i] = get(i) - get(i + 4);
    }
    set_four(0, 2, sums[0], sums[1], sums[2], sums[3]);
    // The other four results, with the eighth roots of unity multiplied out.
    constexpr T root_half = std::numbers::sqrt2_v<T> / 2;
    SPOOL_UNROLL for (int i = 0; i < 2; ++i) {
      const Z a = differences[0];
      const Z b = differences[1];
      const Z even = i == 0 ? a.minus_i_times(differences[2]) : a.plus_i_times(differences[2]);
      const Z inner = i == 0 ? b.minus_i_times(differences[3]) : b.plus_i_times(differences[3]);
      const Z odd = i == 0 ? inner.minus_i_times(inner) : inner.plus_i_times(inner);
      set(1 + 2 * i, even.plus_multiple(i == 0 ? root_half : -root_half, odd));
      set(5 + 2 * i, even.plus_multiple(i == 0 ? -root_half : root_half, odd));
    }
  }

  /// Results k and `radix` - k share their products. A `fixed_radix` of 0 stands for any.
  template <int fixed_radix>
  HWY_INLINE void of_odd(int any_radix, const Complex<T>* roots) const {
    const int radix = fixed_radix != 0 ? fixed_radix : any_radix;
    constexpr int capacity = (fixed_radix != 0 ? fixed_radix : fourier::max_radix) / 2;
    Z sums[capacity];
    Z differences[capacity];
    const Z head = get(0);
    Z total = head;
    _Pragma("GCC unroll 3") for (int j = 0; j < radix / 2; ++j) {
      sums[j] = get(j + 1) + get(radix - 1 - j);
      differences[j] = get(j + 1) - get(radix - 1 - j);
      total = total + sums[j];
    }
    set(0, total);
    const auto set_pair = [&](int k) HWY_ATTR __attribute__((always_inline)) {
      Z cosines = head.plus_multiple(roots[k].re, sums[0]);
      Z sines = differences[0].times_parts(roots[k].im, roots[k].im);
      int power = k;
      for (int j = 1; j < radix / 2; ++j) {
        power += power + k < radix ? k : k - radix;
        cosines = cosines.plus_multiple(roots[power].re, sums[j]);
        sines = sines.plus_multiple(roots[power].im, differences[j]);
      }
      set(k, cosines.plus_i_times(sines));
      set(radix - k, cosines.minus_i_times(sines));
    };
    if constexpr (fixed_radix != 0) {
      SPOOL_UNROLL for (int k = 1; k <= radix / 2; ++k) set_pair(k);
    } else {
      for (int k = 1; k <= radix / 2; ++k) set_pair(k);
    }
  }
};

template <class T, int fixed_radix, bool has_twiddles>
HWY_NOINLINE void run_butterflies(fourier::Pass<T> pass, T* block, int64_t groups) {
  constexpr int64_t size = ComplexVector<T>::size;
  const int radix = fixed_radix != 0 ? fixed_radix : pass.radix;
  const int64_t span = has_twiddles ? pass.span : 1;
  for (int64_t group = 0; group < groups; ++group, block += radix * span * size) {
    for (int64_t j = 0; j < span; ++j) {
      const Butterfly<T, has_twiddles> x = {block + j * size, span,
                                            pass.twiddles + j * (radix - 1)};
      if constexpr (fixed_radix == 2) {
        const auto difference = x.get(0) - x.get(1);
        x.set(0, x.get(0) + x.get(1));
        x.set(1, difference);
      } else if constexpr (fixed_radix == 4) {
        x.set_four(0, 1, x.get(0), x.get(1), x.get(2), x.get(3));
      } else if constexpr (fixed_radix == 8) {
        x.of_eight();
      } else {
        x.template of_odd<fixed_radix>(radix, pass.roots);
      }
    }
  }
}

template <class T>
void butterflies(fourier::Pass<T> pass, T* block, int64_t groups) {
  const bool is_last = pass.span == 1;
  switch (pass.radix) {
    case 2:
      return run_butterflies<T, 2, true>(pass, block, groups);
    case 3:
      return run_butterflies<T, 3, true>(pass, block, groups);
    case 4:
      return (is_last ? run_butterflies<T, 4, false> : run_butterflies<T, 4, true>)(pass, block,
                                                                                    groups);
    case 5:
      return run_butterflies<T, 5, true>(pass, block, groups);
    case 7:
      return run_butterflies<T, 7, true>(pass, block, groups);
    case 8:
      return (is_last ? run_butterflies<T, 8, false> : run_butterflies<T, 8, true>)(pass, block,
                                                                                    groups);
    default:
      return run_butterflies<T, 0, true>(pass, block, groups);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include <spool/backends/cpu/fft/loops.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/fft/loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/fft/butterflies-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using fourier::Order;
using fourier::place_of;

template <class T>
struct FourierLoops {
  using D = hn::ScalableTag<T>;
  using Z = ComplexVector<T>;
  using Lines = fourier::Lines<T>;
  static constexpr int64_t width = lanes<T>;

  // Between memory and one vector, whose lanes take successive elements of a line.

  static HWY_NOINLINE void read_lanes(const Lines& from, int64_t line, int64_t index, int64_t count,
                                      T* parts) {
    Z::all(0).store(parts, 0);
    const Lines source = from.from_line(line);
    for (int64_t i = 0; i < count; ++i) {
      const Complex<T> value = source.get(index + i);
      parts[i] = value.re;
      parts[width + i] = value.im;
    }
  }

  static HWY_NOINLINE void write_lanes(const T* parts, const Lines& to, int64_t line, int64_t index,
                                       int64_t count) {
    const Lines target = to.from_line(line);
    for (int64_t i = 0; i < count; ++i) target.set(index + i, {parts[i], parts[width + i]});
  }

  static HWY_INLINE Z reversed(Z z) { return {hn::Reverse(D(), z.re), hn::Reverse(D(), z.im)}; }

  /// As `Lines::set` does.
  static HWY_INLINE hn::Vec<D> scaled(hn::Vec<D> part, T factor) {
    return hn::MulAdd(part, hn::Set(D(), factor), hn::Zero(D()));
  }

  static HWY_INLINE Z read(const Lines& from, int64_t index, int64_t count, int64_t line = 0) {
    const T* first = from.data + line * from.line_stride + index * from.step;
    Z z;
    if (count >= width && from.is_interleaved(1)) {
      hn::LoadInterleaved2(D(), first, z.re, z.im);
    } else if (count >= width && from.is_interleaved(-1)) {
      hn::LoadInterleaved2(D(), first - 2 * (width - 1), z.re, z.im);
      z = reversed(z);
    } else if (count >= width && from.step == 1) {
      z = {hn::LoadU(D(), first),
           from.is_real ? hn::Zero(D()) : hn::LoadU(D(), first + from.imaginary)};
    } else {
      HWY_ALIGN T parts[Z::size];
      read_lanes(from, line, index, std::min(count, width), parts);
      return Z::load(parts, 0);
    }
    return z.times_parts(from.real_factor, from.imaginary_factor);
  }

  static HWY_INLINE void write(Z value, const Lines& to, int64_t index, int64_t count,
                               int64_t line = 0) {
    T* first = to.data + line * to.line_stride + index * to.step;
    Z z = {scaled(value.re, to.real_factor), scaled(value.im, to.imaginary_factor)};
    if (count >= width && to.is_interleaved(1)) {
      hn::StoreInterleaved2(z.re, z.im, D(), first);
    } else if (count >= width && to.is_interleaved(-1)) {
      z = reversed(z);
      hn::StoreInterleaved2(z.re, z.im, D(), first - 2 * (width - 1));
    } else if (count >= width && to.step == 1) {
      hn::StoreU(z.re, D(), first);
      if (!to.is_real) hn::StoreU(z.im, D(), first + to.imaginary);
    } else {
      HWY_ALIGN T parts[Z::size];
      value.store(parts, 0);
      write_lanes(parts, to, line, index, std::min(count, width));
    }
  }

  // Between memory and a block.

  /// Whether squares of values, one row from each line, can be transposed in registers.
  static HWY_INLINE bool has_rows(const Lines& lines, int64_t length) {
    return width > 1 && (lines.is_real ? lines.step == 1 && length >= width
                                       : lines.is_interleaved(1) && 2 * length >= width);
  }

  /// The transpose: line k has element k of each of `lines`.
  static HWY_INLINE Lines across(Lines lines) {
    std::swap(lines.step, lines.line_stride);
    return lines;
  }

  /// An element has this many `parts` in memory. The last square may overlap the one before it.
  template <int parts>
  static HWY_NOINLINE void gather_rows(Lines from, int64_t count, int64_t length, T* block) {
    const D d;
    for (int64_t next = 0; next < parts * length; next += width) {
      const int64_t start = std::min(next, parts * length - width);
      Square<T> square;
      SPOOL_UNROLL for (int i = 0; i < width; ++i) {
        square[i] =
            i < count ? hn::LoadU(d, from.data + i * from.line_stride + start) : hn::Zero(d);
      }
      transpose_square<T>(square);
      SPOOL_UNROLL for (int i = 0; i < width; i += parts) {
        const Z z = {square[i], parts == 2 ? square[(i + 1) % width] : hn::Zero(d)};
        z.times_parts(from.real_factor, from.imaginary_factor).store(block, (start + i) / parts);
      }
    }
  }

  template <int parts>
  static HWY_NOINLINE void scatter_rows(const T* block, Order order, Lines to, int64_t count,
                                        int64_t length) {
    for (int64_t next = 0; next < parts * length; next += width) {
      const int64_t start = std::min(next, parts * length - width);
      Square<T> square;
      SPOOL_UNROLL for (int i = 0; i < width; i += parts) {
        const Z z = Z::load(block, place_of(order, start / parts + i / parts));
        square[i] = scaled(z.re, to.real_factor);
        if (parts == 2) square[(i + 1) % width] = scaled(z.im, to.imaginary_factor);
      }
      transpose_square<T>(square);
      SPOOL_UNROLL for (int i = 0; i < width; ++i) {
        if (i < count) hn::StoreU(square[i], D(), to.data + i * to.line_stride + start);
      }
    }
  }

  /// The hardware does not prefetch across the long steps of a column.
  static HWY_INLINE void prefetch_after(const Lines& rows, int64_t row) {
    constexpr int64_t ahead = 8;
    prefetch(rows.data, (row + ahead) * rows.line_stride * int64_t{sizeof(T)});
  }

  static void gather(Lines from, int64_t count, int64_t length, T* block) {
    if (has_rows(from, length)) {
      return (from.is_real ? gather_rows<1> : gather_rows<2>)(from, count, length, block);
    }
    const Lines rows = across(from);
    for (int64_t k = 0; k < length; ++k) {
      prefetch_after(rows, k);
      read(rows, 0, count, k).store(block, k);
    }
  }

  static void scatter(const T* block, Order order, Lines to, int64_t count, int64_t length) {
    if (has_rows(to, length)) {
      return (to.is_real ? scatter_rows<1> : scatter_rows<2>)(block, order, to, count, length);
    }
    const Lines rows = across(to);
    for (int64_t k = 0; k < length; ++k) {
      prefetch_after(rows, k);
      write(Z::load(block, place_of(order, k)), rows, 0, count, k);
    }
  }

  // Arithmetic.

  static void multiply(const T* from, Order order, T sign, const Complex<T>* factors, T* to,
                       int64_t length) {
    for (int64_t k = 0; k < length; ++k) {
      (Z::load(from, place_of(order, k)).times_parts(1, sign) * Z::all(factors[k])).store(to, k);
    }
  }

  static void twiddle(T* block, Order order, const Complex<T>* common, const T* by_lane,
                      int64_t length) {
    for (int64_t k = 1; k < length; ++k) {
      const int64_t place = place_of(order, k);
      (Z::load(block, place) * (Z::load(by_lane, k) * Z::all(common[k]))).store(block, place);
    }
  }

  static HWY_INLINE void untangle_pair(Z& low, Z& high, Z twiddle) {
    const Z even = low + high.conjugate();
    const Z odd = (low - high.conjugate()) * twiddle;
    low = even.minus_i_times(odd);
    high = even.plus_i_times(odd).conjugate();
  }

  static void untangle(T* block, Order order, const Complex<T>* twiddles, int64_t half) {
    for (int64_t k = 1; k <= half / 2; ++k) {
      const int64_t low_place = place_of(order, k);
      const int64_t high_place = place_of(order, half - k);
      Z low = Z::load(block, low_place);
      Z high = Z::load(block, high_place);
      untangle_pair(low, high, Z::all(twiddles[k]));
      low.store(block, low_place);
      high.store(block, high_place);
    }
  }

  static void mirror(T* block, Order order, int64_t length) {
    for (int64_t k = 1; 2 * k < length; ++k) {
      Z::load(block, place_of(order, k)).conjugate().store(block, place_of(order, length - k));
    }
  }

  /// It is only read.
  static Lines line_of(const Complex<T>* table) {
    return {reinterpret_cast<T*>(const_cast<Complex<T>*>(table))};
  }

  static void multiply_line(Lines from, const Complex<T>* factors, Lines to, int64_t begin,
                            int64_t end) {
    const Lines table = line_of(factors);
    for (int64_t k = begin; k < end; k += width) {
      const Z z = read(from, k, end - k);
      write(factors != nullptr ? z * read(table, k, end - k) : z, to, k, end - k);
    }
  }

  static void untangle_line(Lines from, const Complex<T>* twiddles, int64_t half, Lines to,
                            int64_t begin, int64_t end) {
    const Lines table = line_of(twiddles);
    const Lines from_end = from.backward_from(half);
    const Lines to_end = to.backward_from(half);
    for (int64_t k = begin; k < end; k += width) {
      Z low = read(from, k, end - k);
      Z high = read(from_end, k, end - k);
      untangle_pair(low, high, read(table, k, end - k));
      write(low, to, k, end - k);
      write(high, to_end, k, end - k);
    }
  }

  static fourier::Loops<T> all() {
    return {width,   gather,   scatter, butterflies<T>, multiply,
            twiddle, untangle, mirror,  multiply_line,  untangle_line};
  }
};

}  // namespace

fourier::Loops<float> float_fourier_loops() { return FourierLoops<float>::all(); }
fourier::Loops<double> double_fourier_loops() { return FourierLoops<double>::all(); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_fourier_loops);
HWY_EXPORT(double_fourier_loops);

template <class T>
const fourier::Loops<T>& fourier::loops() {
  if constexpr (std::is_same_v<T, float>) {
    static const Loops<T> found = HWY_DYNAMIC_DISPATCH(float_fourier_loops)();
    return found;
  } else {
    static const Loops<T> found = HWY_DYNAMIC_DISPATCH(double_fourier_loops)();
    return found;
  }
}

template const fourier::Loops<float>& fourier::loops();
template const fourier::Loops<double>& fourier::loops();

}  // namespace spool::detail::cpu
#endif

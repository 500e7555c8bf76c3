#pragma once

// Note [Fourier transforms on the CPU]
// A block holds as many lines as a vector has lanes, one in each lane. Each of its elements is a
// vector of real parts and then a vector of imaginary parts, so a butterfly needs no shuffle and
// every length vectorises alike. A block is transformed in place by decimation in frequency, which
// leaves the bins in digit-reversed order; whatever reads them next looks up their places.
//
// - A line that is too long for the cache, or has no neighbours to share a block with, is seen as
//   a matrix whose columns and rows fill blocks (the four-step method).
// - A large prime factor turns the transform into a convolution of a smooth length (Bluestein).
// - A real line of even length is transformed as a complex one of half that length, and untangled.
// - An inverse transform conjugates its input and its output.
//
// No lane depends on another, and no choice on the number of threads.

#include <spool/tensor/complex.h>

#include <cstdint>

namespace spool::detail::cpu::fourier {

/// Above this, Bluestein's convolution is faster than a butterfly with a prime radix.
inline constexpr int max_radix = 97;

/// Evenly spaced lines in memory. Distances count values of T.
template <class T>
struct Lines {
  T* data;
  /// From one element to the next.
  int64_t step = 2;
  /// From one line to the next.
  int64_t line_stride = 0;
  /// From an element's real part to its imaginary part.
  int64_t imaginary = 1;
  /// Imaginary parts are read as 0, and not written.
  bool is_real = false;
  /// Each part is multiplied by its factor as it is read or written.
  T real_factor = 1;
  T imaginary_factor = 1;

  Lines from_element(int64_t index) const { return with(index * step, step); }
  Lines from_line(int64_t index) const { return with(index * line_stride, step); }
  /// Elements `index`, `index` - 1 and so on.
  Lines backward_from(int64_t index) const { return with(index * step, -step); }

  /// One line as the columns of a row-major matrix.
  Lines as_columns(int64_t count) const {
    Lines columns = with(0, count * step);
    columns.line_stride = step;
    return columns;
  }
  /// Real lines as complex ones of half the length.
  Lines as_pairs() const {
    return {data, 2 * step, line_stride, step, false, real_factor, imaginary_factor};
  }
  Lines times(T real, T imag) const {
    return {
        data, step, line_stride, imaginary, is_real, real_factor * real, imaginary_factor * imag};
  }
  Lines conjugated(bool conjugates = true) const { return times(1, conjugates ? -1 : 1); }
  Lines unscaled() const { return {data, step, line_stride, imaginary, is_real}; }

  /// Whether the elements are complex numbers that lie `distance` apart.
  bool is_interleaved(int64_t distance) const {
    return !is_real && imaginary == 1 && step == 2 * distance;
  }

  Complex<T> get(int64_t index) const {
    const T* at = data + index * step;
    return {at[0] * real_factor, is_real ? 0 : at[imaginary] * imaginary_factor};
  }
  /// Adding 0 keeps a negative factor from turning 0 into -0.
  void set(int64_t index, Complex<T> value) const {
    T* at = data + index * step;
    at[0] = value.re * real_factor + 0;
    if (!is_real) at[imaginary] = value.im * imaginary_factor + 0;
  }

 private:
  Lines with(int64_t offset, int64_t new_step) const {
    Lines moved = *this;
    moved.data += offset;
    moved.step = new_step;
    return moved;
  }
};

/// The butterflies that split a transform of `radix` * `span` elements into `radix` of `span`.
template <class T>
struct Pass {
  int radix;
  int64_t span;
  /// The roots of unity of order `radix`.
  const Complex<T>* roots;
  /// For each butterfly, the factors of all its results but the first.
  const Complex<T>* twiddles;
};

/// Where each bin lies in a block. Null means in natural order.
using Order = const int32_t*;

constexpr int64_t place_of(Order order, int64_t bin) { return order != nullptr ? order[bin] : bin; }

/// The vector loops of one instruction set. Blocks are aligned.
template <class T>
struct Loops {
  int64_t lanes;

  /// Fills a block with `length` elements of `count` lines, and its other lanes with zeros.
  void (*gather)(Lines<T> from, int64_t count, int64_t length, T* block);
  void (*scatter)(const T* block, Order order, Lines<T> to, int64_t count, int64_t length);
  /// Runs the pass on `groups` transforms that lie end to end.
  void (*butterflies)(Pass<T> pass, T* block, int64_t groups);
  /// to[k] = from[order[k]] * factors[k], where `sign` multiplies the imaginary parts of `from`.
  void (*multiply)(const T* from, Order order, T sign, const Complex<T>* factors, T* to,
                   int64_t length);
  /// Multiplies bin k by `common[k]`, and by element k of `by_lane`, an unaligned block.
  void (*twiddle)(T* block, Order order, const Complex<T>* common, const T* by_lane,
                  int64_t length);
  /// Converts either way between the transform of `half` pairs and the spectrum of twice as many
  /// reals, and doubles the result. It leaves out the edges.
  void (*untangle)(T* block, Order order, const Complex<T>* twiddles, int64_t half);
  /// Completes a Hermitian spectrum of `length` bins from its first half.
  void (*mirror)(T* block, Order order, int64_t length);

  // These work on elements `begin` to `end` of a single line, and `to` may be `from`.

  /// A copy, if there are no factors.
  void (*multiply_line)(Lines<T> from, const Complex<T>* factors, Lines<T> to, int64_t begin,
                        int64_t end);
  /// Element k brings element `half` - k with it.
  void (*untangle_line)(Lines<T> from, const Complex<T>* twiddles, int64_t half, Lines<T> to,
                        int64_t begin, int64_t end);
};

template <class T>
const Loops<T>& loops();

}  // namespace spool::detail::cpu::fourier

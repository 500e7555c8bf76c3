#pragma once

// One matrix product over raw memory, for T of float or double.

#include <spool/tensor/half.h>
#include <spool/tensor/rounding.h>

#include <cstdint>

namespace spool::detail::cpu {

/// One stride is 1, and the other is at least the length of that packed axis.
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;

  const T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// A b that is packed whole is padded to a multiple of this many columns, which the panels of every
/// instruction set divide, and to `packed_rows`.
inline constexpr int64_t packed_columns_unit = 64;
constexpr int64_t packed_rows(int64_t k) { return round_up(k, 16); }

/// out = a b + bias, where a is `m` by `k`, b is `k` by `n`, and no size is 0. B is T, or a half.
template <class T, class B = T>
struct Gemm {
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix<T> a;
  Matrix<B> b;
  /// Packed rows, `out_stride` apart.
  T* out;
  int64_t out_stride;
  /// `n` elements, or null.
  const T* bias = nullptr;
  /// Adds to `out`, in place of a bias.
  bool accumulates = false;
  /// How many terms `multiply_by_rows` sums at a time. It is chosen for the whole product, so that
  /// cutting that between threads changes no bit.
  int64_t depth = 32;

  // These are for floats, where `fused_depth` is not 0.
  /// From the bias of one row to that of the next.
  int64_t bias_stride = 0;
  /// Applies ReLU to the result.
  bool rectifies = false;
  /// What `pack_whole` made of b, or null.
  const T* panels = nullptr;

  Gemm rows(int64_t begin, int64_t end) const {
    Gemm part = *this;
    part.m = end - begin;
    part.a = a.from(begin, 0);
    part.out += begin * out_stride;
    part.bias += begin * bias_stride;
    return part;
  }
  Gemm columns(int64_t begin, int64_t end) const {
    Gemm part = *this;
    part.n = end - begin;
    part.b = b.from(0, begin);
    part.out += begin;
    if (bias != nullptr) part.bias += begin;
    if (panels != nullptr) part.panels += begin * packed_rows(k);
    return part;
  }
};

/// With only this many rows, packing b costs more than it saves.
inline constexpr int64_t few_rows = 12;

/// A single row of a is multiplied by this many rows of a wide b at a time.
inline constexpr int64_t streamed_rows = 8;

/// Lines that lie this far apart evict each other, and the prefetcher loses track of them.
template <class T>
constexpr bool is_scattered(int64_t stride) {
  return stride * sizeof(T) > 512;
}

/// The length of even pieces, whole `unit`s each and no more of them than if they were `longest`.
constexpr int64_t even_piece(int64_t size, int64_t longest, int64_t unit) {
  return size <= longest ? size : round_up(ceil_div(size, ceil_div(size, longest)), unit);
}

/// Runs the product by whichever kernel or library suits its shape, threaded if that is faster.
void multiply(const Gemm<float>& product);
void multiply(const Gemm<double>& product);

/// The `depth` of a product that `multiply` leaves wholly to the tiles of `multiply_by_rows`, and 0
/// for any other. It reads no element.
int64_t fused_depth(const Gemm<float>& product);

/// Packs `k` by `n` of b on the calling thread, and leaves some of the padding unwritten.
void pack_whole(const Matrix<float>& b, int64_t k, int64_t n, float* panels);

// The two SIMD kernels, which run on the calling thread.

/// Adds multiples of b's rows. It takes any layout, and is at its best when n fills its vectors.
void multiply_by_rows(const Gemm<float>& product);
void multiply_by_rows(const Gemm<double>& product);
/// These always pack b, and widen it as they do. The depth is at most 512.
void multiply_by_rows(const Gemm<float, Float16>& product);
void multiply_by_rows(const Gemm<float, BFloat16>& product);
/// Takes inner products, so a and b must both be packed along k. It suits a short m or n.
void multiply_by_dots(const Gemm<float>& product);
void multiply_by_dots(const Gemm<double>& product);

}  // namespace spool::detail::cpu

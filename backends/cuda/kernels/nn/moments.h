#pragma once

// Means and variances that stay accurate in float32 when the mean is far from zero.

#include <spool/backends/cuda/kernels/nn/rows.h>

#include <cmath>

namespace spool::detail::gpu {

/// Of some values; all zero for none. Merging follows Chan, Golub and LeVeque (1983).
template <class T>
struct Moments {
  T count;
  T mean;
  /// What rounding has left out of the mean.
  T rest;
  /// Of the deviations from the mean.
  T squares;

  /// An origin among the values makes their distances small. An infinite one would make them NaN.
  SPOOL_DEVICE static T origin_near(T value) { return std::isfinite(value) ? value : 0; }

  /// From the sums of the distances from `origin`, and of their squares.
  SPOOL_DEVICE static Moments about(T origin, T count, const Sums<T>& distances) {
    const T offset = distances.first / count;
    const T squares = distances.second - distances.first * offset;
    return shifted(count, origin, offset, squares < 0 ? 0 : squares);
  }

  /// Without `centers` the mean is taken to be 0.
  template <class S, int Width>
  SPOOL_DEVICE static Moments of(const Chunk<Width>& chunk, const Stored<S, Width>& x,
                                 bool centers = true) {
    const T origin = centers ? origin_near(first_of(chunk, x)) : 0;
    Sums<T> distances = sum_over(chunk, [&](int i) {
      return Sums<T>{x[i] - origin, (x[i] - origin) * (x[i] - origin)};
    });
    if (!centers) distances.first = 0;
    return about(origin, static_cast<T>(chunk.count), distances);
  }

  SPOOL_DEVICE static Moments merge(const Moments& a, const Moments& b) {
    const T count = a.count + b.count;
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    const T gap = (b.mean - a.mean) + (b.rest - a.rest);
    if (!std::isfinite(gap)) return {count, a.mean + b.mean, gap, gap * 0};
    const T step = gap * (b.count / count);
    return shifted(count, a.mean, a.rest + step, a.squares + b.squares + gap * step * a.count);
  }

  SPOOL_DEVICE T rstd(T eps) const { return 1 / std::sqrt(squares / count + eps); }
  SPOOL_DEVICE T unbiased_variance() const { return squares / (count - 1); }

 private:
  SPOOL_DEVICE static Moments shifted(T count, T origin, T offset, T squares) {
    const T mean = origin + offset;
    return {count, mean, offset - (mean - origin), squares};
  }

  template <class S, int Width>
  SPOOL_DEVICE static T first_of(const Chunk<Width>& chunk, const Stored<S, Width>& x) {
    T first = 0;
    SPOOL_UNROLL
    for (int i = Width - 1; i >= 0; --i) first = chunk.has(i) ? x[i] : first;
    return first;
  }
};

}  // namespace spool::detail::gpu

// Winograd's minimal filtering F(m, 3) along one axis (Lavin and Gray, 2016): m outputs of a filter
// g over inputs d are A'(G g * B' d), with one multiplication for each of m + 2 points. Include it
// after square-inl.h, once for each target.

#if defined(SPOOL_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_WINOGRAD_TRANSFORMS_INL_H
#undef SPOOL_WINOGRAD_TRANSFORMS_INL_H
#else
#define SPOOL_WINOGRAD_TRANSFORMS_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

enum class Transform {
  /// B'
  input,
  /// G
  filter,
  /// A'
  output,
  /// A, the transpose of `output`.
  output_gradient,
  /// G', the transpose of `filter`.
  filter_gradient
};

HWY_INLINE Floats times(double factor, Floats x) {
  return hn::Mul(hn::Set(FloatTag(), static_cast<float>(factor)), x);
}

HWY_INLINE Floats plus(Floats sum, double factor, Floats x) {
  return hn::MulAdd(hn::Set(FloatTag(), static_cast<float>(factor)), x, sum);
}

/// For an axis along which the filter has one tap.
struct F1 {
  static constexpr int outputs = 1;
  static constexpr int taps = 1;
  static constexpr int points = 1;

  template <Transform>
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    y[0] = x[0];
  }
};

/// The points are 0, 1, -1 and infinity.
struct F2 {
  static constexpr int outputs = 2;
  static constexpr int taps = 3;
  static constexpr int points = 4;

  template <Transform transform>
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    if constexpr (transform == Transform::input) {
      y[0] = hn::Sub(x[0], x[2]);
      y[1] = hn::Add(x[2], x[1]);
      y[2] = hn::Sub(x[2], x[1]);
      y[3] = hn::Sub(x[3], x[1]);
    } else if constexpr (transform == Transform::filter) {
      const Floats even = times(0.5, hn::Add(x[0], x[2]));
      y[0] = x[0];
      y[1] = plus(even, 0.5, x[1]);
      y[2] = plus(even, -0.5, x[1]);
      y[3] = x[2];
    } else if constexpr (transform == Transform::output) {
      y[0] = hn::Add(hn::Add(x[1], x[2]), x[0]);
      y[1] = hn::Add(hn::Sub(x[1], x[2]), x[3]);
    } else if constexpr (transform == Transform::output_gradient) {
      y[0] = x[0];
      y[1] = hn::Add(x[0], x[1]);
      y[2] = hn::Sub(x[0], x[1]);
      y[3] = x[1];
    } else {
      const Floats even = hn::Add(x[1], x[2]);
      y[0] = plus(x[0], 0.5, even);
      y[1] = times(0.5, hn::Sub(x[1], x[2]));
      y[2] = plus(x[3], 0.5, even);
    }
  }
};

/// The points are 0, a, -a, b, -b and infinity. With a b near 1 the transforms are better
/// conditioned than with the usual 1 and 2, and these two keep every constant of B and A exact.
struct F4 {
  static constexpr int outputs = 4;
  static constexpr int taps = 3;
  static constexpr int points = 6;

  static constexpr double a = 0.625;
  static constexpr double b = 1.5;
  static constexpr double aa = a * a;
  static constexpr double bb = b * b;
  // The reciprocal of the product of a point's differences from the other finite ones.
  static constexpr double scale_0 = 1 / (aa * bb);
  static constexpr double scale_a = 1 / (2 * aa * (aa - bb));
  static constexpr double scale_b = 1 / (2 * bb * (bb - aa));

  /// The values at a point and at its negative.
  static HWY_INLINE void pair(Floats even, double factor, Floats odd, Floats* y) {
    y[0] = plus(even, factor, odd);
    y[1] = plus(even, -factor, odd);
  }

  template <Transform transform>
  static HWY_INLINE void apply(const Floats* x, Floats* y) {
    if constexpr (transform == Transform::input) {
      y[0] = plus(plus(x[4], -aa - bb, x[2]), aa * bb, x[0]);
      pair(plus(x[4], -bb, x[2]), a, plus(x[3], -bb, x[1]), y + 1);
      pair(plus(x[4], -aa, x[2]), b, plus(x[3], -aa, x[1]), y + 3);
      y[5] = plus(plus(x[5], -aa - bb, x[3]), aa * bb, x[1]);
    } else if constexpr (transform == Transform::filter) {
      y[0] = times(scale_0, x[0]);
      pair(times(scale_a, plus(x[0], aa, x[2])), scale_a * a, x[1], y + 1);
      pair(times(scale_b, plus(x[0], bb, x[2])), scale_b * b, x[1], y + 3);
      y[5] = x[2];
    } else if constexpr (transform == Transform::output_gradient) {
      y[0] = x[0];
      pair(plus(x[0], aa, x[2]), a, plus(x[1], aa, x[3]), y + 1);
      pair(plus(x[0], bb, x[2]), b, plus(x[1], bb, x[3]), y + 3);
      y[5] = x[3];
    } else {
      const Floats even_a = hn::Add(x[1], x[2]);
      const Floats odd_a = hn::Sub(x[1], x[2]);
      const Floats even_b = hn::Add(x[3], x[4]);
      const Floats odd_b = hn::Sub(x[3], x[4]);
      if constexpr (transform == Transform::output) {
        y[0] = hn::Add(hn::Add(x[0], even_b), even_a);
        y[1] = plus(times(b, odd_b), a, odd_a);
        y[2] = plus(times(bb, even_b), aa, even_a);
        y[3] = plus(plus(x[5], bb * b, odd_b), aa * a, odd_a);
      } else {
        y[0] = plus(plus(times(scale_b, even_b), scale_a, even_a), scale_0, x[0]);
        y[1] = plus(times(scale_b * b, odd_b), scale_a * a, odd_a);
        y[2] = plus(plus(x[5], scale_b * bb, even_b), scale_a * aa, even_a);
      }
    }
  }
};

template <class F>
constexpr int inputs_of(Transform transform) {
  if (transform == Transform::filter) return F::taps;
  return transform == Transform::output_gradient ? F::outputs : F::points;
}

template <class F>
constexpr int outputs_of(Transform transform) {
  if (transform == Transform::filter_gradient) return F::taps;
  return transform == Transform::output ? F::outputs : F::points;
}

/// Transforms a tile along both axes. `load(i)` and `store(i, value)` count in row-major order.
template <class Down, class Across, Transform transform, class Load, class Store>
HWY_INLINE void transform_tile(const Load& load, const Store& store) {
  constexpr int rows_in = inputs_of<Down>(transform);
  constexpr int rows_out = outputs_of<Down>(transform);
  constexpr int columns_in = inputs_of<Across>(transform);
  constexpr int columns_out = outputs_of<Across>(transform);
  Floats half_done[columns_out][rows_in];
  for (int i = 0; i < rows_in; ++i) {
    Floats x[columns_in];
    Floats y[columns_out];
    SPOOL_UNROLL for (int j = 0; j < columns_in; ++j) x[j] = load(i * columns_in + j);
    Across::template apply<transform>(x, y);
    SPOOL_UNROLL for (int j = 0; j < columns_out; ++j) half_done[j][i] = y[j];
  }
  for (int j = 0; j < columns_out; ++j) {
    Floats y[rows_out];
    Down::template apply<transform>(half_done[j], y);
    SPOOL_UNROLL for (int i = 0; i < rows_out; ++i) store(i * columns_out + j, y[i]);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

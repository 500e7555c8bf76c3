// Transposes a square of lanes in registers. Include it after <hwy/highway.h>, once for each
// target.

#if defined(SPOOL_SIMD_SQUARE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_SQUARE_INL_H
#undef SPOOL_SIMD_SQUARE_INL_H
#else
#define SPOOL_SIMD_SQUARE_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/tail-inl.h>

#include <cstdint>

#define SPOOL_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr int lanes = hn::MaxLanes(hn::ScalableTag<T>());

template <class T>
using Square = hn::Vec<hn::ScalableTag<T>>[lanes<T>];

template <class T>
HWY_INLINE void transpose_square([[maybe_unused]] Square<T>& rows) {
#if HWY_TARGET == HWY_AVX2
  // Only the last step crosses between the halves of a vector, which is slow.
  const hn::ScalableTag<T> d;
  constexpr int half = lanes<T> / 2;
  SPOOL_UNROLL for (int width = half; width > 1; width /= 2) {
    Square<T> woven;
    SPOOL_UNROLL for (int i = 0; i < lanes<T>; i += 2) {
      const int first = i / half * half + i % half / 2;
      woven[i] = hn::InterleaveLower(d, rows[first], rows[first + half / 2]);
      woven[i + 1] = hn::InterleaveUpper(d, rows[first], rows[first + half / 2]);
    }
    SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) rows[i] = woven[i];
  }
  SPOOL_UNROLL for (int i = 0; i < half; ++i) {
    const auto lower = hn::ConcatLowerLower(d, rows[half + i], rows[i]);
    rows[half + i] = hn::ConcatUpperUpper(d, rows[half + i], rows[i]);
    rows[i] = lower;
  }
#elif HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<T> d;
  constexpr int half = lanes<T> / 2;
  SPOOL_UNROLL for (int width = lanes<T>; width > 1; width /= 2) {
    Square<T> dealt;
    SPOOL_UNROLL for (int i = 0; i < half; ++i) {
      dealt[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
      dealt[half + i] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
    }
    SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) rows[i] = dealt[i];
  }
#endif
}

/// Reads `rows` by `columns` elements, at most a vector each way, and writes their transpose padded
/// with zeros to a whole square of aligned vectors.
template <class T>
HWY_INLINE void pack_square(const T* from, int64_t from_stride, int64_t rows, int64_t columns,
                            T* to, int64_t to_stride) {
  const hn::ScalableTag<T> d;
  const Tail<T> tail(columns);
  Square<T> square;
  SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    square[i] = i < rows ? tail.load(from + i * from_stride) : hn::Zero(d);
  }
  transpose_square<T>(square);
  SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) hn::Store(square[i], d, to + i * to_stride);
}

/// The reverse of `pack_square`, from vectors that lie end to end.
template <class T>
HWY_INLINE void unpack_square(const T* from, T* to, int64_t to_stride, int64_t rows,
                              int64_t columns) {
  const hn::ScalableTag<T> d;
  const Tail<T> tail(columns);
  Square<T> square;
  SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) square[i] = hn::Load(d, from + i * lanes<T>);
  transpose_square<T>(square);
  SPOOL_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    if (i < rows) tail.store(square[i], to + i * to_stride);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

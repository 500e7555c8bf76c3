// The inner matrix product of attention and of direct convolution. Its left operand is read one
// element at a time, so it may lie in memory in any pattern and never needs packing. Include it
// after <hwy/highway.h>, once for each target.

#if defined(SPOOL_TILE_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_TILE_PRODUCT_INL_H
#undef SPOOL_TILE_PRODUCT_INL_H
#else
#define SPOOL_TILE_PRODUCT_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/target.h>

#include <algorithm>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Offsets that are evenly spaced. The other kind is a pointer to a table of them.
struct Every {
  int64_t stride;
  int64_t operator[](int64_t i) const { return i * stride; }
};

template <class T>
struct Rows {
  T* data;
  int64_t stride;
  T* operator[](int64_t row) const { return data + row * stride; }
};

/// out[i][j] = sum over p < k of a[a_rows[i] + a_columns[p]] * b[p][j], for i < m and j < n. No
/// size is 0, and `n` is a whole number of vectors.
template <class T, class Offsets>
struct TileProduct {
  int64_t m;
  int64_t n;
  int64_t k;
  const T* a;
  Offsets a_rows;
  Offsets a_columns;
  Rows<const T> b;
  Rows<T> out;
  /// What the sum is added to, if anything: `out` itself, or one row with a stride of 0.
  Rows<const T> addend = {nullptr, 0};

  using D = hn::CappedTag<T, 16>;

  HWY_NOINLINE void run() const {
    const auto lanes = static_cast<int64_t>(hn::Lanes(D()));
    int64_t column = 0;
    // As many sums at once as the registers hold.
    if constexpr (SPOOL_HAS_32_REGISTERS) {
      for (; column + 4 * lanes <= n; column += 4 * lanes) panel<4, 4>(column);
      for (; column + 2 * lanes <= n; column += 2 * lanes) panel<8, 2>(column);
    } else if constexpr (HWY_TARGET == HWY_AVX2) {
      for (; column + 2 * lanes <= n; column += 2 * lanes) panel<4, 2>(column);
    }
    for (; column < n; column += lanes) panel<8, 1>(column);
  }

  template <int height, int width>
  HWY_INLINE void panel(int64_t column) const {
    const D d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    for (int64_t row = 0; row < m; row += height) {
      // Rows past the end repeat the last one, and are not stored.
      const T* from[height];
      hn::Vec<D> sums[height][width];
#pragma GCC unroll 8
      for (int i = 0; i < height; ++i) {
        from[i] = a + a_rows[std::min(row + i, m - 1)];
#pragma GCC unroll 4
        for (int j = 0; j < width; ++j) sums[i][j] = hn::Zero(d);
      }
      const T* b_row = b.data + column;
      for (int64_t p = 0; p < k; ++p, b_row += b.stride) {
        const int64_t offset = a_columns[p];
        hn::Vec<D> right[width];
#pragma GCC unroll 4
        for (int j = 0; j < width; ++j) right[j] = hn::LoadU(d, b_row + j * lanes);
#pragma GCC unroll 8
        for (int i = 0; i < height; ++i) {
          const auto left = hn::Set(d, from[i][offset]);
#pragma GCC unroll 4
          for (int j = 0; j < width; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
        }
      }
      // Copies, since a vector store may alias anything and would make each row reload them.
      const Rows<T> target = out;
      const Rows<const T> base = addend;
      const int64_t rows_left = m - row;
#pragma GCC unroll 8
      for (int i = 0; i < height; ++i) {
        if (i >= rows_left) break;
#pragma GCC unroll 4
        for (int j = 0; j < width; ++j) {
          const int64_t at = column + j * lanes;
          const auto sum = base.data == nullptr
                               ? sums[i][j]
                               : hn::Add(sums[i][j], hn::LoadU(d, base[row + i] + at));
          hn::StoreU(sum, d, target[row + i] + at);
        }
      }
    }
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

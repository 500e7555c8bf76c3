// The kernel of gemm.h that takes inner products, a tile of them at a time.

#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/simd/target.h>

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm/gemm_dots.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

#if HWY_TARGET != HWY_SCALAR
/// Leaves the total of vector i in lane i of the first vectors, taken end to end.
template <class T, int Count, int Width = lanes<T>>
HWY_INLINE void sum_each(Vec<T>* vectors) {
  if constexpr (Width > 1) {
    SPOOL_UNROLL for (int i = 0; i < Count; i += 2) {
      const Vec<T> low = vectors[i];
      const Vec<T> high = vectors[std::min(i + 1, Count - 1)];
      vectors[i / 2] =
          hn::Add(hn::ConcatEven(Tag<T>(), high, low), hn::ConcatOdd(Tag<T>(), high, low));
    }
    sum_each<T, (Count + 1) / 2, Width / 2>(vectors);
  }
}
#else
template <class T, int Count>
HWY_INLINE void sum_each(Vec<T>*) {}
#endif

template <class T, int Rows, int Columns>
HWY_INLINE void dot_tile(const Gemm<T>& block, int64_t row, int64_t column, bool accumulate) {
  const Tag<T> d;
  constexpr int count = Rows * Columns;
  const T* a = block.a.data + row * block.a.row_stride;
  const T* b = block.b.data + column * block.b.column_stride;
  const int64_t a_down = block.a.row_stride;
  const int64_t b_along = block.b.column_stride;

  // The last, partial vector goes first, where it starts the sums.
  const int64_t whole = (block.k - 1) / lanes<T> * lanes<T>;
  const Tail<T> tail(block.k - whole);
  Vec<T> sums[count];
  Vec<T> b_part[Columns];
  SPOOL_UNROLL for (int c = 0; c < Columns; ++c) b_part[c] = tail.load(b + c * b_along + whole);
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    const Vec<T> a_part = tail.load(a + r * a_down + whole);
    SPOOL_UNROLL for (int c = 0; c < Columns; ++c) sums[r * Columns + c] =
        hn::Mul(a_part, b_part[c]);
  }
  for (const T* end = a + whole; a != end; a += lanes<T>, b += lanes<T>) {
    SPOOL_UNROLL for (int c = 0; c < Columns; ++c) b_part[c] = hn::LoadU(d, b + c * b_along);
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> a_part = hn::LoadU(d, a + r * a_down);
      SPOOL_UNROLL for (int c = 0; c < Columns; ++c) {
        sums[r * Columns + c] = hn::MulAdd(a_part, b_part[c], sums[r * Columns + c]);
      }
    }
  }

  sum_each<T, count>(sums);
  HWY_ALIGN T totals[count + lanes<T>];
  SPOOL_UNROLL for (int i = 0; i < count; i += lanes<T>)
      hn::Store(sums[i / lanes<T>], d, totals + i);
  for (int r = 0; r < Rows; ++r) {
    T* out = block.out + (row + r) * block.out_stride + column;
    const T* total = totals + r * Columns;
    if (accumulate || block.bias != nullptr) {
      const T* addend = accumulate ? out : block.bias + column;
      SPOOL_UNROLL for (int c = 0; c < Columns; ++c) out[c] = total[c] + addend[c];
    } else {
      std::copy_n(total, Columns, out);
    }
  }
}

template <class T, int Rows>
HWY_NOINLINE void dot_tiles(const Gemm<T>& block, int64_t row, bool accumulate) {
  int64_t j = 0;
  if constexpr (Rows == 1 || SPOOL_HAS_32_REGISTERS) {
    // A tile of 5 takes up what would otherwise be left to a narrow one.
    for (; Rows > 1 && (block.n - j) % 4 != 0 && (block.n - j) / 5 >= (block.n - j) % 4; j += 5) {
      dot_tile<T, Rows, 5>(block, row, j, accumulate);
    }
    for (; j + 4 <= block.n; j += 4) dot_tile<T, Rows, 4>(block, row, j, accumulate);
  }
  for (; j + 2 <= block.n; j += 2) dot_tile<T, Rows, 2>(block, row, j, accumulate);
  if (j < block.n) dot_tile<T, Rows, 1>(block, row, j, accumulate);
}

template <class T>
HWY_INLINE void by_dots(const Gemm<T>& product) {
  // Each part of a long sum starts from 0, which keeps its rounding small.
  constexpr int64_t depth = int64_t{256} * lanes<T>;
  // This many columns of b stay in the cache while the rows of a pass over them.
  constexpr int64_t width = 16;
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p < product.k; p += depth) {
      Gemm<T> block = product.columns(j, std::min(j + width, product.n));
      block.k = std::min(depth, product.k - p);
      block.a.data += p;
      block.b.data += p;
      int64_t row = 0;
      for (; row + 4 <= block.m; row += 4)
        dot_tiles<T, 4>(block, row, p > 0 || product.accumulates);
      for (; row < block.m; ++row) dot_tiles<T, 1>(block, row, p > 0 || product.accumulates);
    }
  }
}

}  // namespace

void float_by_dots(const Gemm<float>& product) { by_dots(product); }
void double_by_dots(const Gemm<double>& product) { by_dots(product); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_by_dots);
HWY_EXPORT(double_by_dots);

void multiply_by_dots(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(float_by_dots)(product); }
void multiply_by_dots(const Gemm<double>& product) {
  HWY_DYNAMIC_DISPATCH(double_by_dots)(product);
}

}  // namespace spool::detail::cpu
#endif

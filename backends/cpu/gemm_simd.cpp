// The SIMD kernels of gemm.h. Each holds a tile of the output in registers, and reads its operands
// where they lie unless a copy pays, which is how they beat a library on small and skinny shapes.

#include <spool/backends/cpu/fixed_width.h>
#include <spool/backends/cpu/gemm.h>

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd_square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

/// With 32 registers a tile is 4 vectors wide, and with 16 it is 2.
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int tile_rows = 6;
template <class T>
constexpr int64_t panel_width = int64_t{tile_vectors} * lanes<T>;

/// A block of a, this high and deep, stays in the L2 cache while each panel of b passes over it.
constexpr int64_t block_rows = 512;
constexpr int64_t block_depth = 256;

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

/// Copies `depth` by `width` of b into rows of whole vectors, `stride` apart. The buffer must have
/// room for a whole number of vectors of rows.
template <class T>
HWY_NOINLINE void pack_panel(const Matrix<T> b, int64_t depth, int64_t width, T* panel,
                             int64_t stride) {
  const Tag<T> d;
  if (b.column_stride == 1) {
    const Tail<T> tail(width - (stride - lanes<T>));
    for (int64_t p = 0; p < depth; ++p, panel += stride) {
      int64_t j = 0;
      for (; j + lanes<T> < stride; j += lanes<T>)
        hn::Store(hn::LoadU(d, b.at(p, j)), d, panel + j);
      hn::Store(tail.load(b.at(p, j)), d, panel + j);
    }
    return;
  }
  for (int64_t j = 0; j < width; j += lanes<T>) {
    for (int64_t p = 0; p < depth; p += lanes<T>) {
      pack_square(b.at(p, j), b.column_stride, width - j, std::min<int64_t>(lanes<T>, depth - p),
                  panel + p * stride + j, stride);
    }
  }
}

/// Rows from `row` of a product that is `Vectors` wide and whose b has packed rows.
template <class D, int Rows, int Vectors, class T>
HWY_INLINE void row_tile(const Gemm<T>& panel, int64_t row, bool accumulate) {
  const D d;
  constexpr int width = hn::MaxLanes(d);
  constexpr int last = Vectors - 1;
  const Tail<T, D> tail(panel.n - last * width);
  hn::Vec<D> sums[Rows][Vectors];
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
  }

  const T* a = panel.a.at(row, 0);
  const T* b = panel.b.data;
  const int64_t a_down = panel.a.row_stride;
  const int64_t a_along = panel.a.column_stride;
  const int64_t b_down = panel.b.row_stride;
  int64_t left = panel.k;
  do {
    hn::Vec<D> b_row[Vectors];
    SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const T* from = b + v * width;
      b_row[v] = v == last && Tail<T>::is_native ? tail.load(from) : hn::LoadU(d, from);
    }
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      const hn::Vec<D> factor = hn::Set(d, a[r * a_down]);
      SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::MulAdd(factor, b_row[v], sums[r][v]);
      }
    }
    a += a_along;
    b += b_down;
  } while (--left != 0);

  T* out = panel.out + row * panel.out_stride;
  const int64_t out_stride = panel.out_stride;
  if (const T* addend = accumulate ? out : panel.bias; addend != nullptr) {
    const int64_t addend_stride = accumulate ? out_stride : 0;
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const T* from = addend + r * addend_stride + v * width;
        sums[r][v] = hn::Add(sums[r][v], v == last ? tail.load(from) : hn::LoadU(d, from));
      }
    }
  }
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    T* to = out + r * out_stride;
    SPOOL_UNROLL for (int v = 0; v < last; ++v) hn::StoreU(sums[r][v], d, to + v * width);
    tail.store(sums[r][last], to + last * width);
  }
}

template <class D, int Vectors, class T>
HWY_NOINLINE void row_tiles(const Gemm<T>& panel, bool accumulate) {
  // A narrow tile is made taller, to keep 8 sums in flight.
  constexpr int tallest = Vectors == 1 ? 8 : tile_rows;
  int64_t row = 0;
  // Two tiles of 4 are faster than one of 6 and one of 2.
  for (; row + tallest <= panel.m && (tallest == 8 || panel.m - row != 8); row += tallest) {
    row_tile<D, tallest, Vectors>(panel, row, accumulate);
  }
  for (; row + 4 <= panel.m; row += 4) row_tile<D, 4, Vectors>(panel, row, accumulate);
  for (; row + 2 <= panel.m; row += 2) row_tile<D, 2, Vectors>(panel, row, accumulate);
  if (row < panel.m) row_tile<D, 1, Vectors>(panel, row, accumulate);
}

template <class T, int Vectors = 1>
HWY_INLINE void multiply_panel(const Gemm<T>& panel, bool accumulate) {
  if constexpr (Vectors < tile_vectors) {
    if (panel.n > Vectors * lanes<T>) return multiply_panel<T, Vectors + 1>(panel, accumulate);
  }
  row_tiles<Tag<T>, Vectors>(panel, accumulate);
}

template <class T>
HWY_INLINE bool must_pack(const Gemm<T>& product) {
  return product.b.column_stride != 1 || (!Tail<T>::is_native && product.n % lanes<T> != 0);
}

template <class T>
HWY_NOINLINE void by_panels(const Gemm<T>& product) {
  HWY_ALIGN T packed[block_depth * panel_width<T>];
  // Rows of b that lie far apart evict each other, so a copy pays if enough tiles will read it.
  const bool is_scattered = product.b.row_stride > 2 * panel_width<T>;
  const bool is_reused = product.m > 2 * tile_rows && product.k > 32;
  // Left where they are, they are read a few at a time, which the prefetcher can follow.
  const bool streams = is_scattered && !is_reused && product.b.column_stride == 1;
  const int64_t blocks = (product.k + block_depth - 1) / block_depth;
  const int64_t even_depth = ((product.k + blocks - 1) / blocks + 15) / 16 * 16;
  const int64_t depth = streams ? (product.m == 1 ? 16 : 32) : even_depth;

  for (int64_t i = 0; i < product.m; i += block_rows) {
    const Gemm<T> block = product.rows(i, std::min(i + block_rows, product.m));
    for (int64_t p = 0; p < product.k; p += depth) {
      for (int64_t j = 0; j < product.n; j += panel_width<T>) {
        Gemm<T> panel = block.columns(j, std::min(j + panel_width<T>, product.n));
        panel.k = std::min(depth, product.k - p);
        panel.a = panel.a.from(0, p);
        panel.b = panel.b.from(p, 0);
        if (must_pack(panel) || (is_scattered && is_reused)) {
          const int64_t stride = (panel.n + lanes<T> - 1) / lanes<T> * lanes<T>;
          pack_panel(panel.b, panel.k, panel.n, packed, stride);
          panel.b = {packed, stride, 1};
        }
        multiply_panel(panel, p > 0);
      }
    }
  }
}

template <class T>
HWY_INLINE void by_rows(const Gemm<T>& product) {
  if (product.n > panel_width<T> || product.k > 32 || must_pack(product)) return by_panels(product);
  // A wide vector would straddle cache lines with its idle lanes, and wake the slow wide units.
  using Short = hn::CappedTag<T, 16 / sizeof(T)>;
  constexpr int short_lanes = hn::MaxLanes(Short());
  if (lanes < T >> short_lanes && product.n <= short_lanes) {
    return row_tiles<Short, 1>(product, false);
  }
  multiply_panel(product, false);
}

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
  if constexpr (Rows == 1 || tile_vectors == 4) {
    for (; j + 4 <= block.n; j += 4) dot_tile<T, Rows, 4>(block, row, j, accumulate);
  }
  for (; j + 2 <= block.n; j += 2) dot_tile<T, Rows, 2>(block, row, j, accumulate);
  if (j < block.n) dot_tile<T, Rows, 1>(block, row, j, accumulate);
}

template <class T>
HWY_INLINE void by_dots(const Gemm<T>& product) {
  // Each part of a long sum starts from 0, which keeps its rounding small.
  constexpr int64_t depth = int64_t{256} * lanes<T>;
  // These many columns of b stay in the cache while the rows of a pass over them.
  constexpr int64_t width = 16;
  for (int64_t j = 0; j < product.n; j += width) {
    for (int64_t p = 0; p < product.k; p += depth) {
      Gemm<T> block = product.columns(j, std::min(j + width, product.n));
      block.k = std::min(depth, product.k - p);
      block.a.data += p;
      block.b.data += p;
      int64_t row = 0;
      for (; row + 4 <= block.m; row += 4) dot_tiles<T, 4>(block, row, p > 0);
      for (; row < block.m; ++row) dot_tiles<T, 1>(block, row, p > 0);
    }
  }
}

}  // namespace

void float_by_rows(const Gemm<float>& product) { by_rows(product); }
void double_by_rows(const Gemm<double>& product) { by_rows(product); }
void float_by_dots(const Gemm<float>& product) { by_dots(product); }
void double_by_dots(const Gemm<double>& product) { by_dots(product); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_by_rows);
HWY_EXPORT(double_by_rows);
HWY_EXPORT(float_by_dots);
HWY_EXPORT(double_by_dots);

void multiply_by_rows(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(float_by_rows)(product); }
void multiply_by_rows(const Gemm<double>& product) {
  HWY_DYNAMIC_DISPATCH(double_by_rows)(product);
}
void multiply_by_dots(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(float_by_dots)(product); }
void multiply_by_dots(const Gemm<double>& product) {
  HWY_DYNAMIC_DISPATCH(double_by_dots)(product);
}

}  // namespace spool::detail::cpu
#endif

// The kernel of gemm.h that adds multiples of b's rows. It holds a tile of the output in registers,
// and reads its operands in place unless packing is faster.

#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/lookahead.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/backends/cpu/workspace.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm/gemm_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/gemm/rectify-inl.h>
#include <spool/backends/cpu/gemm/widen-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

/// With 32 registers a tile is 4 vectors wide, and with 16 it is 2.
constexpr int tile_vectors = SPOOL_HAS_32_REGISTERS ? 4 : 2;
/// On NEON the element of each row has a register too, so 6 rows would take 34.
constexpr int tile_rows = HWY_ARCH_ARM_A64 ? 4 : 6;
template <class T>
constexpr int64_t panel_width = int64_t{tile_vectors} * lanes<T>;

/// A block of b stays in the second-level cache while strips of a pass over it. Processors with
/// AVX-512 have 1 MB of that cache or more.
constexpr int64_t block_bytes = (HWY_TARGET == HWY_AVX3 ? 384 : 192) * 1024;
constexpr int64_t strip_rows = 48;

/// Copies a matrix with packed columns into one with packed rows, padded to whole squares.
template <class T, class B>
HWY_NOINLINE void pack_transposed(const Matrix<B> from, int64_t rows, int64_t columns, T* to,
                                  int64_t stride, bool is_prefetched) {
  // The next columns may share these ones' set of the first-level cache, so they are prefetched
  // only to get them out of memory.
  const int64_t ahead =
      is_prefetched ? 2 * cache_line : lanes<T> * from.column_stride * int64_t{sizeof(B)};
  for (int64_t j = 0; j < columns; j += lanes<T>) {
    for (int64_t i = 0; i < rows; i += lanes<T>) {
      const B* column = from.at(i, j);
      const int64_t count = std::min<int64_t>(lanes<T>, rows - i);
      Square<T> square;
      if (count == lanes<T> && j + lanes<T> <= columns) {
        SPOOL_UNROLL for (int line = 0; line < lanes<T>; ++line, column += from.column_stride) {
          prefetch(column, ahead);
          square[line] = Widen<T, B>::load(column);
        }
      } else {
        SPOOL_UNROLL for (int line = 0; line < lanes<T>; ++line) {
          square[line] = j + line < columns
                             ? Widen<T, B>::load_first(column + line * from.column_stride, count)
                             : hn::Zero(Tag<T>());
        }
      }
      transpose_square<T>(square);
      SPOOL_UNROLL for (int line = 0; line < lanes<T>; ++line) {
        hn::Store(square[line], Tag<T>(), to + (i + line) * stride + j);
      }
    }
  }
}

/// Copies `depth` by `width` of b into panels that lie `panel_size` apart, padded to whole vectors.
template <class T, class B>
HWY_NOINLINE void pack_block(const Matrix<B> b, int64_t depth, int64_t width, T* panels,
                             int64_t panel_size, bool is_prefetched) {
  const Tag<T> d;
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < width; j += panel_width<T>, panels += panel_size) {
      pack_transposed(b.from(0, j), depth, std::min(panel_width<T>, width - j), panels,
                      panel_width<T>, is_prefetched);
    }
    return;
  }
  const int64_t ahead = 4 * b.row_stride * int64_t{sizeof(B)};
  const int64_t whole = width / panel_width<T> * panel_width<T>;
  for (int64_t p = 0; p < depth; ++p) {
    const B* row = b.at(p, 0);
    T* to = panels + p * panel_width<T>;
    for (int64_t j = 0; j < whole; j += panel_width<T>, to += panel_size) {
      SPOOL_UNROLL for (int v = 0; v < panel_width<T>; v += lanes<T>) {
        prefetch(row + j + v, ahead);
        hn::Store(Widen<T, B>::load(row + j + v), d, to + v);
      }
    }
    for (int64_t j = whole; j < width; j += lanes<T>, to += lanes<T>) {
      prefetch(row + j, ahead);
      hn::Store(Widen<T, B>::load_first(row + j, std::min<int64_t>(lanes<T>, width - j)), d, to);
    }
  }
}

/// Prefetches the block of b that is used next, a little every `period` steps of a tile. Packing
/// would otherwise wait for memory while the multipliers are idle.
class NextBlock {
 public:
  static constexpr int64_t period = 8;

  /// A smaller b is in the cache, and with more rows packing is a small part of the time.
  template <class T, class B>
  static bool gains(const Gemm<T, B>& product) {
    return product.k * product.n * sizeof(B) >= 256 * 1024 && product.m <= 512;
  }

  NextBlock() = default;
  /// The present block is `depth` by `width`, from row `p` and column `j`. After the last comes
  /// what is likely to be this thread's next piece of the product.
  template <class T, class B>
  NextBlock(const Gemm<T, B>& product, int64_t p, int64_t j, int64_t depth, int64_t width) {
    constexpr int64_t size = sizeof(B);
    const bool is_last = p + depth >= product.k;
    const int64_t row = is_last ? 0 : p + depth;
    const int64_t column = is_last ? j + width : j;
    const auto aim = [&](const void* base, int64_t start, int64_t runs, int64_t length,
                         int64_t stride) {
      lookahead_ = {base, start * size, length * size, stride * size};
      lines_left_ = runs * ceil_div(length * size, cache_line);
    };
    if (const Matrix<B>& b = product.b; product.panels != nullptr) {
      const int64_t rows = packed_rows(product.k);
      aim(product.panels, column * rows + row * panel_width<T>, ceil_div(width, panel_width<T>),
          depth * panel_width<T>, rows * panel_width<T>);
    } else if (b.column_stride == 1) {
      aim(b.data, row * b.row_stride + column, depth, width, b.row_stride);
    } else {
      aim(b.data, row * b.row_stride + column * b.column_stride, width, depth, b.column_stride);
    }
    const int64_t periods = product.m / tile_rows * (width / panel_width<T>)*(depth / period);
    lines_per_period_ = ceil_div(lines_left_, std::max<int64_t>(periods, 1));
  }

  bool is_done() const { return lines_left_ <= 0; }

  HWY_INLINE void fetch() {
    lookahead_.fetch(lines_per_period_);
    lines_left_ -= lines_per_period_;
  }

 private:
  Lookahead lookahead_ = {nullptr, 0, 0, 0};
  int64_t lines_left_ = 0;
  int64_t lines_per_period_ = 0;
};

template <class T>
HWY_INLINE void prefetch_tile(const T* first, int64_t stride, int64_t rows) {
  constexpr int64_t size = sizeof(T);
  for (int64_t r = 0; r < rows; ++r) {
    SPOOL_UNROLL for (int64_t at = 0; at < panel_width<T> * size; at += cache_line) {
      prefetch(first, r * stride * size + at);
    }
  }
}

/// Rows from `row` of a product that is `Vectors` wide and whose b has packed rows.
template <class D, int Rows, int Vectors, bool IsWhole, class T, class... Next>
HWY_INLINE void row_tile(const Gemm<T>& panel, int64_t row, bool accumulate, Next&... next) {
  const D d;
  constexpr int width = hn::MaxLanes(d);
  constexpr int last = Vectors - 1;
  const Tail<T, D> tail(panel.n - last * width);
  constexpr int vector_bytes = width * sizeof(T);
  T* out = panel.out + row * panel.out_stride;
  const int64_t out_stride = panel.out_stride;
  hn::Vec<D> sums[Rows][Vectors];
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = hn::Zero(d);
      if (v * vector_bytes % cache_line == 0) prefetch(out + r * out_stride, v * vector_bytes);
    }
  }

  constexpr bool has_epilogue = std::is_same_v<T, float>;
  const int64_t bias_stride = has_epilogue ? panel.bias_stride : 0;
  if (bias_stride != 0) prefetch_tile(panel.bias + row * bias_stride, bias_stride, Rows);

  const T* a = panel.a.at(row, 0);
  const T* b = panel.b.data;
  const int64_t a_down = panel.a.row_stride;
  const int64_t a_along = panel.a.column_stride;
  const int64_t b_down = panel.b.row_stride;
  // What is read soon: the next panel of scattered rows, and otherwise the rows below.
  const int64_t ahead =
      (is_scattered<T>(b_down) ? panel_width<T> : 8 * b_down) * int64_t{sizeof(T)};
  int64_t left = panel.k;
  do {
    if (left % NextBlock::period == 0) (next.fetch(), ...);
    hn::Vec<D> b_row[Vectors];
    SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const T* from = b + v * width;
      if (IsWhole && Rows > 1 && v * vector_bytes % cache_line == 0) prefetch(from, ahead);
      b_row[v] = v == last && Tail<T>::is_native && !IsWhole ? tail.load(from) : hn::LoadU(d, from);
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

  if (const T* addend = accumulate ? out : panel.bias + row * bias_stride; addend != nullptr) {
    const int64_t addend_stride = accumulate ? out_stride : bias_stride;
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const T* from = addend + r * addend_stride + v * width;
        sums[r][v] = hn::Add(sums[r][v], v == last ? tail.load(from) : hn::LoadU(d, from));
      }
    }
  }
  if (has_epilogue && panel.rectifies) {
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = rectified(sums[r][v]);
    }
  }
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    T* to = out + r * out_stride;
    SPOOL_UNROLL for (int v = 0; v < last; ++v) hn::StoreU(sums[r][v], d, to + v * width);
    tail.store(sums[r][last], to + last * width);
  }
}

template <class D, int Vectors, bool IsWhole, class T>
HWY_NOINLINE void row_tiles(const Gemm<T>& panel, bool accumulate) {
  // A narrow tile is made taller, to keep 8 sums in flight.
  constexpr int tallest = Vectors == 1 ? 8 : tile_rows;
  int64_t row = 0;
  // Two tiles of 4 are faster than one of 6 and one of 2.
  for (; row + tallest <= panel.m && (tallest == 8 || panel.m - row != 8); row += tallest) {
    row_tile<D, tallest, Vectors, IsWhole>(panel, row, accumulate);
  }
  for (; row + 4 <= panel.m; row += 4) row_tile<D, 4, Vectors, IsWhole>(panel, row, accumulate);
  for (; row + 2 <= panel.m; row += 2) row_tile<D, 2, Vectors, IsWhole>(panel, row, accumulate);
  if (row < panel.m) row_tile<D, 1, Vectors, IsWhole>(panel, row, accumulate);
}

/// `IsWhole` says that the rows of b may be read as whole vectors: a mask would take the place of a
/// multiply.
template <class T, bool IsWhole, int Vectors = 1>
HWY_INLINE void multiply_panel(const Gemm<T>& panel, bool accumulate) {
  if constexpr (Vectors < tile_vectors) {
    if (panel.n > Vectors * lanes<T>)
      return multiply_panel<T, IsWhole, Vectors + 1>(panel, accumulate);
  }
  row_tiles<Tag<T>, Vectors, IsWhole>(panel, accumulate);
}

/// For a packed panel.
template <class T>
HWY_NOINLINE void multiply_fetching(const Gemm<T>& panel, bool accumulate, NextBlock& next) {
  int64_t row = 0;
  if (panel.n == panel_width<T>) {
    for (; !next.is_done() && row + tile_rows <= panel.m && panel.m - row != 8; row += tile_rows) {
      row_tile<Tag<T>, tile_rows, tile_vectors, true>(panel, row, accumulate, next);
    }
  }
  if (row < panel.m) multiply_panel<T, true>(panel.rows(row, panel.m), accumulate);
}

template <class T>
HWY_INLINE void multiply_in_place(const Gemm<T>& panel, bool accumulate) {
  if (panel.n % lanes<T> == 0) return multiply_panel<T, true>(panel, accumulate);
  multiply_panel<T, false>(panel, accumulate);
}

template <class T>
HWY_INLINE bool must_pack(const Gemm<T>& product) {
  return product.b.column_stride != 1 || (!Tail<T>::is_native && product.n % lanes<T> != 0);
}

template <class T>
HWY_INLINE bool gains_by_packing(const Gemm<T>& product) {
  return product.m > few_rows && product.k > 32 &&
         (is_scattered<T>(product.b.row_stride) || is_scattered<T>(product.a.column_stride));
}

template <class T, class B>
HWY_NOINLINE void by_packed_blocks(const Gemm<T, B>& product) {
  const int64_t depth = std::min(product.depth, product.k);
  const int64_t padded_depth = round_up(depth, lanes<T>);
  // The extra cache line keeps the panels, and the rows of a, from competing for one set of the
  // cache.
  const bool is_packed = product.panels != nullptr;
  const int64_t panel_size = is_packed ? packed_rows(product.k) * panel_width<T>
                                       : padded_depth * panel_width<T> + cache_line / sizeof(T);
  const int64_t a_stride = padded_depth + cache_line / sizeof(T);
  // With few rows to use it, a block is one panel, which is then still in the first-level cache.
  const int64_t most_panels = product.m <= few_rows || product.n <= panel_width<T>
                                  ? 1
                                  : block_bytes / (padded_depth * panel_width<T> * sizeof(T));
  const int64_t width = even_piece(product.n, most_panels * panel_width<T>, panel_width<T>);
  const int64_t panels_size = is_packed ? 0 : ceil_div(width, panel_width<T>) * panel_size;
  T* panels = static_cast<T*>(thread_workspace((panels_size + strip_rows * a_stride) * sizeof(T)));
  T* strip_of_a = panels + panels_size;

  const bool fetches = NextBlock::gains(product);
  Gemm<T> whole = {
      product.m,   product.n,          product.k,   product.a, {panels, panel_width<T>, 0},
      product.out, product.out_stride, product.bias};
  whole.bias_stride = product.bias_stride;
  for (int64_t j = 0; j < product.n; j += width) {
    Gemm<T> block = whole.columns(j, std::min(j + width, product.n));
    for (int64_t p = 0; p < product.k; p += depth) {
      block.k = std::min(depth, product.k - p);
      block.a = product.a.from(0, p);
      block.rectifies = product.rectifies && p + depth >= product.k;
      if (!is_packed)
        pack_block(product.b.from(p, j), block.k, block.n, panels, panel_size, fetches);
      const T* first_panel =
          is_packed ? product.panels + j * packed_rows(product.k) + p * panel_width<T> : panels;
      NextBlock next = fetches ? NextBlock(product, p, j, block.k, block.n) : NextBlock();
      for (int64_t i = 0; i < block.m; i += strip_rows) {
        Gemm<T> strip = block.rows(i, std::min(i + strip_rows, block.m));
        if (is_scattered<T>(strip.a.column_stride)) {
          pack_transposed(strip.a, strip.m, strip.k, strip_of_a, a_stride, false);
          strip.a = {strip_of_a, a_stride, 1};
        }
        const T* packed = first_panel;
        for (int64_t column = 0; column < strip.n; column += panel_width<T>, packed += panel_size) {
          Gemm<T> panel = strip.columns(column, std::min(column + panel_width<T>, strip.n));
          panel.b = {packed, panel_width<T>, 1};
          multiply_fetching(panel, p > 0 || product.accumulates, next);
        }
      }
    }
  }
}

template <class T>
HWY_NOINLINE void by_panels_in_place(const Gemm<T>& product) {
  const int64_t depth = product.depth;
  constexpr int64_t height = 16 * tile_rows;
  for (int64_t i = 0; i < product.m; i += height) {
    const Gemm<T> block = product.rows(i, std::min(i + height, product.m));
    for (int64_t p = 0; p < product.k; p += depth) {
      for (int64_t j = 0; j < product.n; j += panel_width<T>) {
        Gemm<T> panel = block.columns(j, std::min(j + panel_width<T>, product.n));
        panel.k = std::min(depth, product.k - p);
        panel.a = panel.a.from(0, p);
        panel.b = panel.b.from(p, 0);
        panel.rectifies = product.rectifies && p + depth >= product.k;
        multiply_in_place(panel, p > 0 || product.accumulates);
      }
    }
  }
}

/// One row times a wide b, which is read from end to end, a few rows side by side.
template <class T>
HWY_NOINLINE HWY_FLATTEN void by_streaming(const Gemm<T> product) {
  const Tag<T> d;
  const int64_t stride = product.b.row_stride;
  const int64_t whole = product.k / streamed_rows * streamed_rows;
  for (int64_t p = 0; p < whole; p += streamed_rows) {
    const T* addend = p > 0 || product.accumulates ? product.out : product.bias;
    const T* b = product.b.at(p, 0);
    Vec<T> factors[streamed_rows];
    SPOOL_UNROLL for (int r = 0; r < streamed_rows; ++r) factors[r] =
        hn::Set(d, *product.a.at(0, p + r));
    for_each_vector<T>(0, product.n, [&](int64_t j, auto part) HWY_ATTR {
      Vec<T> sum = hn::Zero(d);
      SPOOL_UNROLL for (int r = 0; r < streamed_rows; ++r) {
        sum = hn::MulAdd(factors[r], part.load(b + r * stride + j), sum);
      }
      part.store(addend != nullptr ? hn::Add(sum, part.load(addend + j)) : sum, product.out + j);
    });
  }
  if (whole == product.k) return;
  Gemm<T> rest = product;
  rest.k -= whole;
  rest.a = rest.a.from(0, whole);
  rest.b = rest.b.from(whole, 0);
  rest.accumulates |= whole > 0;
  must_pack(rest) ? by_packed_blocks(rest) : by_panels_in_place(rest);
}

/// A column times a wide row. The output is written from end to end.
template <class T>
HWY_NOINLINE HWY_FLATTEN void by_scaling(const Gemm<T> product) {
  const Tag<T> d;
  for (int64_t i = 0; i < product.m; ++i) {
    T* out = product.out + i * product.out_stride;
    const T* addend = product.accumulates ? out : product.bias;
    const Vec<T> factor = hn::Set(d, *product.a.at(i, 0));
    for_each_vector<T>(0, product.n, [&](int64_t j, auto part) HWY_ATTR {
      const Vec<T> term = hn::MulAdd(factor, part.load(product.b.data + j), hn::Zero(d));
      part.store(addend != nullptr ? hn::Add(term, part.load(addend + j)) : term, out + j);
    });
  }
}

template <class T>
HWY_INLINE void by_rows(const Gemm<T>& product) {
  if (product.k == 1 && product.n > panel_width<T> && product.b.column_stride == 1) {
    return by_scaling(product);
  }
  if (product.depth == streamed_rows && product.m == 1 && product.b.column_stride == 1)
    return by_streaming(product);
  if (product.panels != nullptr || must_pack(product) || gains_by_packing(product)) {
    return by_packed_blocks(product);
  }
  if (product.n > panel_width<T> || product.k > 32) return by_panels_in_place(product);
  // A wide vector would straddle cache lines with its idle lanes, and power up the wide vector
  // units.
  using Short = hn::CappedTag<T, 16 / sizeof(T)>;
  constexpr int short_lanes = hn::MaxLanes(Short());
  if (short_lanes != lanes<T> && product.n <= short_lanes) {
    return row_tiles<Short, 1, false>(product, product.accumulates);
  }
  multiply_in_place(product, product.accumulates);
}

}  // namespace

void float_by_rows(const Gemm<float>& product) { by_rows(product); }
void double_by_rows(const Gemm<double>& product) { by_rows(product); }
void float16_by_rows(const Gemm<float, Float16>& product) { by_packed_blocks(product); }
void bfloat16_by_rows(const Gemm<float, BFloat16>& product) { by_packed_blocks(product); }

void pack_floats(const Matrix<float>& b, int64_t k, int64_t n, float* panels) {
  pack_block(b, k, n, panels, packed_rows(k) * panel_width<float>, false);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_by_rows);
HWY_EXPORT(double_by_rows);
HWY_EXPORT(float16_by_rows);
HWY_EXPORT(bfloat16_by_rows);
HWY_EXPORT(pack_floats);

void pack_whole(const Matrix<float>& b, int64_t k, int64_t n, float* panels) {
  HWY_DYNAMIC_DISPATCH(pack_floats)(b, k, n, panels);
}

void multiply_by_rows(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(float_by_rows)(product); }
void multiply_by_rows(const Gemm<double>& product) {
  HWY_DYNAMIC_DISPATCH(double_by_rows)(product);
}
void multiply_by_rows(const Gemm<float, Float16>& product) {
  HWY_DYNAMIC_DISPATCH(float16_by_rows)(product);
}
void multiply_by_rows(const Gemm<float, BFloat16>& product) {
  HWY_DYNAMIC_DISPATCH(bfloat16_by_rows)(product);
}

}  // namespace spool::detail::cpu
#endif

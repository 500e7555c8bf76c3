#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/lookahead.h>
#include <spool/backends/cpu/gemm/widening_kernels.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/simd/target.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm/widening_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/gemm/widen-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// The tallest tile. More rows of a take several passes over the same part of b.
constexpr int64_t pass_rows = 4;

/// How many of the next `count` packed rows or columns of b each pass prefetches. Sharing them
/// keeps memory busy during all the passes.
constexpr int64_t share_of(int64_t count, int64_t m) {
  if (m > few_rows) return 0;
  return m <= pass_rows ? count : m <= 2 * pass_rows ? ceil_div(count, 2) : ceil_div(count, 3);
}

/// Integers are multiplied as unsigned, so that they wrap.
template <class Sum, class Stored>
struct Kernels {
  using D = hn::ScalableTag<Sum>;
  using V = hn::Vec<D>;
  using Reader = Widen<Sum, Stored>;
  static constexpr int64_t width = lanes<Sum>;
  static constexpr int64_t stored_size = sizeof(Stored);
  static constexpr bool is_float = std::is_same_v<Sum, float>;

  static HWY_INLINE V multiply_add(V x, V y, V sum) {
    if constexpr (is_float) {
      return hn::MulAdd(x, y, sum);
    } else {
      return hn::Add(hn::Mul(x, y), sum);
    }
  }

  static HWY_INLINE void add_lanes(V x, Sum& total) {
    if constexpr (sizeof(Sum) > 2) {
      total += hn::GetLane(hn::SumOfLanes(D(), x));
    } else {
      HWY_ALIGN Sum each[width];
      hn::Store(x, D(), each);
      Sum sum = total;
      for (const Sum lane : each) sum += lane;
      total = sum;
    }
  }

  /// Rows and columns past the end repeat the last one, and are not stored.
  template <int Rows, int Columns>
  static HWY_NOINLINE void dot_tile(const WideningGemm& product, int64_t row, int64_t column) {
    const Sum* a[Rows];
    const Stored* b[Columns];
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      a[r] =
          static_cast<const Sum*>(product.a) + std::min(row + r, product.m - 1) * product.a_stride;
    }
    SPOOL_UNROLL for (int c = 0; c < Columns; ++c) {
      b[c] = static_cast<const Stored*>(product.b) +
             std::min(column + c, product.n - 1) * product.b_stride;
    }
    // The last, partial vector goes first, where it starts the sums.
    const int64_t whole = (product.k - 1) / width * width;
    V sums[Rows][Columns];
    V b_part[Columns];
    SPOOL_UNROLL for (int c = 0; c < Columns; ++c) {
      b_part[c] = Reader::load_first(b[c] + whole, product.k - whole);
    }
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      const V a_part = Tail<Sum>(product.k - whole).load(a[r] + whole);
      SPOOL_UNROLL for (int c = 0; c < Columns; ++c) sums[r][c] = hn::Mul(a_part, b_part[c]);
    }
    const int64_t share = share_of(Columns, product.m);
    const int64_t stride = product.b_stride * stored_size;
    Lookahead next(b[0], (Columns + row / pass_rows * share) * stride, product.k * stored_size,
                   stride);
    for (int64_t p = 0; p < whole; p += width) {
      if (p * stored_size % cache_line == 0) next.fetch(share);
      SPOOL_UNROLL for (int c = 0; c < Columns; ++c) b_part[c] = Reader::load(b[c] + p);
      SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
        const V a_part = hn::LoadU(D(), a[r] + p);
        SPOOL_UNROLL for (int c = 0; c < Columns; ++c) {
          sums[r][c] = multiply_add(a_part, b_part[c], sums[r][c]);
        }
      }
    }
    // A copy, since indices that are not constants would keep the sums out of registers.
    V totals[Rows][Columns];
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      SPOOL_UNROLL for (int c = 0; c < Columns; ++c) totals[r][c] = sums[r][c];
    }
    for (int64_t r = 0; r < std::min<int64_t>(Rows, product.m - row); ++r) {
      Sum* out = static_cast<Sum*>(product.sums) + (row + r) * product.sums_stride + column;
      for (int64_t c = 0; c < std::min<int64_t>(Columns, product.n - column); ++c) {
        add_lanes(totals[r][c], out[c]);
      }
    }
  }

  static void by_dots(const WideningGemm& product) {
    constexpr int columns = SPOOL_HAS_32_REGISTERS ? 4 : 3;
    for (int64_t column = 0; column < product.n; column += columns) {
      for (int64_t row = 0; row < product.m; row += pass_rows) {
        if (product.m - row == 1) {
          dot_tile<1, columns>(product, row, column);
        } else if (is_float && product.m - row == 2) {
          dot_tile<is_float ? 2 : 4, columns>(product, row, column);
        } else {
          dot_tile<4, columns>(product, row, column);
        }
      }
    }
  }

  /// Adds the terms from `p` of the columns [begin, end): whole tiles, or else a vector at most in
  /// each step. Rows past the end repeat the last one, and are not stored.
  template <int Rows, int Vectors>
  static HWY_NOINLINE void row_tiles(const WideningGemm product, int64_t row, int64_t p,
                                     int64_t begin, int64_t end) {
    const int64_t depth = std::min(streamed_rows, product.k - p);
    const Stored* first = static_cast<const Stored*>(product.b) + p * product.b_stride;
    const int64_t share = share_of(streamed_rows, product.m);
    const int64_t stride = product.b_stride * stored_size;
    Lookahead next(first + begin, (streamed_rows + row / pass_rows * share) * stride,
                   (end - begin) * stored_size, stride);
    const Sum* a[Rows];
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      a[r] = static_cast<const Sum*>(product.a) +
             std::min(row + r, product.m - 1) * product.a_stride + p;
    }
    for (int64_t j = begin; j < end; j += Vectors * width) {
      const int64_t count = Vectors == 1 ? std::min(width, end - j) : width;
      V sums[Rows][Vectors];
      SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
        SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(D());
      }
      if (j * stored_size % cache_line == 0) {
        next.fetch(share * ceil_div(Vectors * width * stored_size, cache_line));
      }
      const Stored* b = first + j;
      for (int64_t q = 0; q < depth; ++q, b += product.b_stride) {
        V b_row[Vectors];
        SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
          b_row[v] = Vectors == 1 ? Reader::load_first(b, count) : Reader::load(b + v * width);
        }
        SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
          const V factor = hn::Set(D(), a[r][q]);
          SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
            sums[r][v] = multiply_add(factor, b_row[v], sums[r][v]);
          }
        }
      }
      SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
        if (row + r == product.m) break;
        Sum* out = static_cast<Sum*>(product.sums) + (row + r) * product.sums_stride + j;
        SPOOL_UNROLL for (int v = 0; v < Vectors; ++v) {
          if constexpr (Vectors == 1) {
            const Tail<Sum> tail(count);
            tail.store(hn::Add(sums[r][v], tail.load(out)), out);
          } else {
            hn::StoreU(hn::Add(sums[r][v], hn::LoadU(D(), out + v * width)), D(), out + v * width);
          }
        }
      }
    }
  }

  template <int Rows>
  static HWY_INLINE void add_rows(const WideningGemm& product, int64_t row, int64_t p) {
    constexpr int vectors = SPOOL_HAS_32_REGISTERS || Rows <= 2 ? 4 : 2;
    const int64_t whole = product.n / (vectors * width) * (vectors * width);
    if (whole > 0) row_tiles<Rows, vectors>(product, row, p, 0, whole);
    if (whole < product.n) row_tiles<Rows, 1>(product, row, p, whole, product.n);
  }

  /// b is read from end to end, a few rows side by side, once for each strip of a.
  static void by_rows(const WideningGemm& product) {
    for (int64_t strip = 0; strip < product.m; strip += few_rows) {
      for (int64_t p = 0; p < product.k; p += streamed_rows) {
        for (int64_t row = strip; row < std::min(strip + few_rows, product.m); row += pass_rows) {
          if (product.m - row == 1) {
            add_rows<1>(product, row, p);
          } else if (is_float && product.m - row == 2) {
            add_rows<is_float ? 2 : 4>(product, row, p);
          } else {
            add_rows<4>(product, row, p);
          }
        }
      }
    }
  }

  static void inner_product(const WideningGemm& product) {
    const auto* a = static_cast<const Stored*>(product.a);
    const auto* b = static_cast<const Stored*>(product.b);
    V sums[4] = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
    int64_t p = 0;
    for (; p + 4 * width <= product.k; p += 4 * width) {
      SPOOL_UNROLL for (int v = 0; v < 4; ++v) {
        const int64_t at = p + v * width;
        sums[v] = multiply_add(Reader::load(a + at), Reader::load(b + at), sums[v]);
      }
    }
    V sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    for (; p < product.k; p += width) {
      const int64_t count = std::min(width, product.k - p);
      sum = multiply_add(Reader::load_first(a + p, count), Reader::load_first(b + p, count), sum);
    }
    add_lanes(sum, *static_cast<Sum*>(product.sums));
  }

  static WideningKernels summing_in(DType dtype) {
    return {dtype, by_rows, by_dots, inner_product};
  }
};

}  // namespace

WideningKernels kernels_for_dtype(DType dtype) {
  if (dtype == float16) return Kernels<float, Float16>::summing_in(float32);
  if (dtype == bfloat16) return Kernels<float, BFloat16>::summing_in(float32);
  if (dtype == int64) return Kernels<uint64_t, uint64_t>::summing_in(int64);
  if (dtype == int32) return Kernels<uint32_t, uint32_t>::summing_in(int32);
  if (dtype == int16) return Kernels<uint16_t, uint16_t>::summing_in(int16);
  return Kernels<uint16_t, uint8_t>::summing_in(int16);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(kernels_for_dtype);

WideningKernels widening_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(kernels_for_dtype)(dtype);
}

}  // namespace spool::detail::cpu
#endif

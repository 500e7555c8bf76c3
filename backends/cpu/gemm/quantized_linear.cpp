// Products with an 8-bit weight. For a few rows of x the time is that of reading the weight, which
// is widened in registers. For more, a tile of it is dequantized for the float kernels. x is never
// rounded, since a language model's activations have outliers.

#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/fixed_width.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/kernels/quantized_linear.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm/quantized_linear.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
constexpr int64_t group = quantization_group;

HWY_INLINE hn::Vec<Floats> load_widened(const int8_t* values) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), values);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
}

/// The inner products of `x` with `Rows` rows of the weight, each summed as it would be alone.
template <int Rows>
HWY_INLINE void dot_rows(const float* x, const int8_t* values, const float* scales, int64_t k,
                         float* out) {
  const Floats d;
  const int64_t groups = ceil_div(k, group);
  const int64_t whole = k / group * group;
  hn::Vec<Floats> sums[Rows];
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) sums[r] = hn::Zero(d);
  for (int64_t p = 0; p < whole; p += group) {
    hn::Vec<Floats> parts[Rows];
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      // The next rows, in memory's order.
      prefetch(values, Rows * (k + p) + r * group + 2048);
      parts[r] = hn::Mul(hn::LoadU(d, x + p), load_widened(values + r * k + p));
    }
    SPOOL_UNROLL for (int64_t i = lanes<float>; i < group; i += lanes<float>) {
      const auto terms = hn::LoadU(d, x + p + i);
      SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
        parts[r] = hn::MulAdd(terms, load_widened(values + r * k + p + i), parts[r]);
      }
    }
    prefetch(scales, (Rows * (groups + p / group)) * int64_t{sizeof(float)} + 512);
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      sums[r] = hn::MulAdd(parts[r], hn::Set(d, scales[r * groups + p / group]), sums[r]);
    }
  }
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) out[r] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
  if (whole == k) return;
  for (int r = 0; r < Rows; ++r) {
    const int8_t* row = values + r * k;
    auto part = hn::Zero(d);
    int64_t p = whole;
    for (; p + lanes<float> <= k; p += lanes<float>) {
      part = hn::MulAdd(hn::LoadU(d, x + p), load_widened(row + p), part);
    }
    float rest = hn::GetLane(hn::SumOfLanes(d, part));
    for (; p < k; ++p) rest += x[p] * static_cast<float>(row[p]);
    out[r] += rest * scales[(r + 1) * groups - 1];
  }
}

}  // namespace

/// The inner products of `x` with `n` rows of `k` values.
void quantized_dots(const float* x, const int8_t* values, const float* scales, int64_t n, int64_t k,
                    float* out) {
  const int64_t groups = ceil_div(k, group);
  int64_t j = 0;
  for (; j + 4 <= n; j += 4) dot_rows<4>(x, values + j * k, scales + j * groups, k, out + j);
  for (; j < n; ++j) dot_rows<1>(x, values + j * k, scales + j * groups, k, out + j);
}

/// `count` values of a row, from the start of a group. It prefetches `ahead` bytes further on.
void dequantize_run(const int8_t* values, const float* scales, int64_t count, int64_t ahead,
                    float* out) {
  const Floats d;
  int64_t p = 0;
  for (; p + group <= count; p += group) {
    prefetch(values, p + ahead);
    const auto scale = hn::Set(d, scales[p / group]);
    SPOOL_UNROLL for (int64_t i = 0; i < group; i += lanes<float>) {
      hn::StoreU(hn::Mul(load_widened(values + p + i), scale), d, out + p + i);
    }
  }
  for (; p < count; ++p) out[p] = static_cast<float>(values[p]) * scales[p / group];
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(quantized_dots);
HWY_EXPORT(dequantize_run);

namespace {

/// The tiles follow from the shapes alone, so the thread count changes no bit.
class QuantizedProduct {
 public:
  explicit QuantizedProduct(const Operands& operands)
      : out_(operands.out()),
        x_(reinterpret_cast<const float*>(operands.in(0).data)),
        values_(reinterpret_cast<const int8_t*>(operands.in(1).data)),
        scales_(reinterpret_cast<const float*>(operands.in(2).data)),
        bias_(operands.has_in(3) ? reinterpret_cast<const float*>(operands.in(3).data) : nullptr),
        n_(operands.in(1).shape[0]),
        k_(operands.in(1).shape[1]),
        m_(out_.numel / n_),
        groups_(ceil_div(k_, quantization_group)),
        rows_(even_piece(m_, 384, few_rows)),
        columns_(m_ <= few_rows ? 32 : 96),
        depth_(even_piece(k_, 768, quantization_group)) {}

  void run() const {
    const int64_t across = ceil_div(n_, columns_);
    const int64_t grain = grain_for(product_cost(rows_, columns_, k_));
    parallel_for(ceil_div(m_, rows_) * across, grain, [&](int64_t begin, int64_t end) {
      const int64_t sums_size = rows_ * columns_;
      const Scratch<float> memory(sums_size + (widens_in_registers() ? 0 : columns_ * depth_));
      for (int64_t number = begin; number < end; ++number) {
        const int64_t row = number / across * rows_;
        const int64_t column = number % across * columns_;
        const Tile tile = {row, column, std::min(rows_, m_ - row), std::min(columns_, n_ - column),
                           memory.data()};
        widens_in_registers() ? sum_by_dots(tile) : sum_dequantized(tile, &memory[sums_size]);
        store(tile);
      }
    });
  }

 private:
  struct Tile {
    int64_t row, column, rows, columns;
    /// Rows that are `columns_` apart.
    float* sums;
  };

  bool widens_in_registers() const { return m_ <= 3; }

  void sum_by_dots(const Tile& tile) const {
    for (int64_t i = 0; i < tile.rows; ++i) {
      HWY_DYNAMIC_DISPATCH(quantized_dots)
      (x_ + (tile.row + i) * k_, values_ + tile.column * k_, scales_ + tile.column * groups_,
       tile.columns, k_, tile.sums + i * columns_);
    }
  }

  void sum_dequantized(const Tile& tile, float* weights) const {
    for (int64_t p = 0; p < k_; p += depth_) {
      const int64_t terms = std::min(depth_, k_ - p);
      for (int64_t j = 0; j < tile.columns; ++j) {
        const int64_t row = tile.column + j;
        HWY_DYNAMIC_DISPATCH(dequantize_run)
        (values_ + row * k_ + p, scales_ + row * groups_ + p / quantization_group, terms, 4 * k_,
         weights + j * depth_);
      }
      multiply(Gemm<float>{.m = tile.rows,
                           .n = tile.columns,
                           .k = terms,
                           .a = {x_ + tile.row * k_ + p, k_, 1},
                           .b = {weights, 1, depth_},
                           .out = tile.sums,
                           .out_stride = columns_,
                           .accumulates = p > 0});
    }
  }

  void store(const Tile& tile) const {
    for (int64_t i = 0; bias_ != nullptr && i < tile.rows; ++i) {
      float* sums = tile.sums + i * columns_;
#pragma omp simd
      for (int64_t j = 0; j < tile.columns; ++j) sums[j] += bias_[tile.column + j];
    }
    std::byte* out = out_.data + (tile.row * n_ + tile.column) * element_size(out_.dtype);
    convert_block({out, out_.dtype, n_, 1},
                  {reinterpret_cast<std::byte*>(tile.sums), float32, columns_, 1}, tile.rows,
                  tile.columns);
  }

  const View& out_;
  const float* x_;
  const int8_t* values_;
  const float* scales_;
  const float* bias_;
  int64_t n_, k_, m_, groups_;
  /// A tile's sides, and how many of its terms are dequantized at a time.
  int64_t rows_, columns_, depth_;
};

}  // namespace

void run(const kernel::QuantizedLinear& /*kernel*/, const Operands& operands) {
  QuantizedProduct(operands).run();
}

}  // namespace spool::detail::cpu
#endif

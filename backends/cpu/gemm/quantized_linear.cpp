// Products with an 8-bit weight. A tile of it is dequantized for the float kernels, except for a
// few rows of x, where widening each byte to a float would take longer than reading it from memory.
// Those rows are rounded to 16-bit integers, with a scale for each group, which adds a 256th of the
// error that the weight has. 8 bits would not do, since a language model's activations have
// outliers.

#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/kernels/quantized_linear.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/gemm/quantized_linear.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::ScalableTag<int32_t>;
using Shorts = hn::ScalableTag<int16_t>;
constexpr int64_t group = quantization_group;

/// The products of a group, summed into a vector's lanes.
HWY_INLINE hn::Vec<Floats> group_dot(const int16_t* x, const int8_t* values) {
  auto sum = hn::Zero(Ints());
  auto other_sum = hn::Zero(Ints());
  SPOOL_UNROLL for (int64_t i = 0; i < group; i += lanes<int16_t>) {
    const auto wide = hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<int8_t, Shorts>(), values + i));
    sum = hn::ReorderWidenMulAccumulate(Ints(), wide, hn::LoadU(Shorts(), x + i), sum, other_sum);
  }
  return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(sum, other_sum));
}

/// The inner products of a rounded row with `Rows` rows of the weight that are `step` rows apart.
/// Each is summed as it would be alone.
template <int Rows>
HWY_INLINE void dot_rows(const int16_t* x, const float* x_scales, const int8_t* values,
                         const float* scales, int64_t k, int64_t step, float* out) {
  const Floats d;
  const int64_t groups = ceil_div(k, group);
  const int64_t whole = k / group;
  hn::Vec<Floats> sums[Rows];
  const auto add = [&](int r, int64_t g, const int8_t* from) HWY_ATTR {
    const float* scale = scales + r * step * groups + g;
    prefetch(scale, 2 * cache_line);
    const auto part = hn::Mul(group_dot(x + g * group, from), hn::Set(d, x_scales[g]));
    sums[r] = hn::MulAdd(part, hn::Set(d, *scale), sums[r]);
  };
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) sums[r] = hn::Zero(d);
  for (int64_t g = 0; g < whole; ++g) {
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      const int8_t* from = values + r * step * k + g * group;
      prefetch(from, 4 * cache_line);
      add(r, g, from);
    }
  }
  SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
    if (whole < groups) {
      int8_t last[group] = {};
      std::copy_n(values + r * step * k + whole * group, k - whole * group, last);
      add(r, whole, last);
    }
    out[r * step] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
  }
}

/// Returns the scale, or NaN if 16 bits cannot stand for this group.
HWY_INLINE float round_group(const float* x, int16_t* rounded) {
  const Floats d;
  auto largest = hn::Zero(d);
  for (int64_t i = 0; i < group; i += lanes<float>) {
    const auto part = hn::LoadU(d, x + i);
    if (!hn::AllTrue(d, hn::IsFinite(part))) return NAN;
    largest = hn::Max(largest, hn::Abs(part));
  }
  const float most = hn::GetLane(hn::MaxOfLanes(d, largest));
  const float scale = most / INT16_MAX;
  if (most > 0 && !std::isnormal(scale)) return NAN;
  size_t nonzero = 0;
  size_t precise = 0;
  for (int64_t i = 0; i < group; i += lanes<float>) {
    const auto part = hn::LoadU(d, x + i);
    const auto steps = hn::Mul(part, hn::Set(d, most > 0 ? 1 / scale : 0));
    nonzero += hn::CountTrue(d, hn::Ne(part, hn::Zero(d)));
    precise += hn::CountTrue(d, hn::Gt(hn::Abs(steps), hn::Set(d, 8)));
    const hn::Rebind<int16_t, Floats> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(steps)), narrow, rounded + i);
  }
  // An outlier must not round most of its group away.
  return 2 * precise > nonzero || nonzero == 0 ? scale : NAN;
}

}  // namespace

/// Rounds `k` elements, and zeros up to a whole group. False if that would lose too much.
bool round_row(const float* x, int64_t k, int16_t* rounded, float* scales) {
  for (int64_t p = 0; p < k; p += group) {
    float padded[group] = {};
    std::copy(x + p, x + std::min(p + group, k), padded);
    scales[p / group] = round_group(padded, rounded + p);
    if (std::isnan(scales[p / group])) return false;
  }
  return true;
}

/// The `m` by `n` inner products of rounded rows with rows of `k` values.
void quantized_dots(const int16_t* x, const float* x_scales, const int8_t* values,
                    const float* scales, int64_t m, int64_t n, int64_t k, float* out) {
  const int64_t groups = ceil_div(k, group);
  // The four quarters are read side by side, which is a third faster from memory than one stream.
  const int64_t quarter = n / 4;
  const auto pass = [&](auto rows, int64_t j) HWY_ATTR {
    for (int64_t i = 0; i < m; ++i) {
      dot_rows<decltype(rows)::value>(x + i * groups * group, x_scales + i * groups, values + j * k,
                                      scales + j * groups, k, quarter, out + i * n + j);
    }
  };
  for (int64_t j = 0; j < quarter; ++j) pass(std::integral_constant<int, 4>(), j);
  for (int64_t j = 4 * quarter; j < n; ++j) pass(std::integral_constant<int, 1>(), j);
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
      const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), values + p + i);
      hn::StoreU(hn::Mul(hn::ConvertTo(d, hn::PromoteTo(Ints(), bytes)), scale), d, out + p + i);
    }
  }
  for (; p < count; ++p) out[p] = static_cast<float>(values[p]) * scales[p / group];
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(round_row);
HWY_EXPORT(quantized_dots);
HWY_EXPORT(dequantize_run);

namespace {

/// The thread count changes no bit: it has a say only in the tiles of rounded rows, whose sums do
/// not depend on them.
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
        depth_(even_piece(k_, 768, quantization_group)) {}

  void run() const {
    const std::optional<RoundedRows> rounded = rounded_x();
    const int64_t share = rounded ? ceil_div(n_, available_threads()) : n_;
    const int64_t columns = std::min<int64_t>(round_up(share, 16), 96);
    const int64_t across = ceil_div(n_, columns);
    const int64_t grain = grain_for(product_cost(rows_, columns, k_));
    parallel_for(ceil_div(m_, rows_) * across, grain, [&](int64_t begin, int64_t end) {
      const int64_t sums_size = rows_ * columns;
      const Scratch<float> memory(sums_size + (rounded ? 0 : columns * depth_));
      for (int64_t number = begin; number < end; ++number) {
        const int64_t row = number / across * rows_;
        const int64_t column = number % across * columns;
        const Tile tile = {row, column, std::min(rows_, m_ - row), std::min(columns, n_ - column),
                           memory.data()};
        rounded ? sum_by_dots(tile, *rounded) : sum_dequantized(tile, &memory[sums_size]);
        store(tile);
      }
    });
  }

 private:
  struct Tile {
    int64_t row, column, rows, columns;
    /// Packed rows.
    float* sums;
  };

  struct RoundedRows {
    Scratch<int16_t> values;
    Scratch<float> scales;
  };

  std::optional<RoundedRows> rounded_x() const {
    if (m_ > few_rows) return {};
    const int64_t width = groups_ * quantization_group;
    RoundedRows x = {Scratch<int16_t>(m_ * width), Scratch<float>(m_ * groups_)};
    const auto round = HWY_DYNAMIC_DISPATCH(round_row);
    for (int64_t i = 0; i < m_; ++i) {
      if (!round(x_ + i * k_, k_, &x.values[i * width], &x.scales[i * groups_])) return {};
    }
    return x;
  }

  void sum_by_dots(const Tile& tile, const RoundedRows& x) const {
    const auto dots = HWY_DYNAMIC_DISPATCH(quantized_dots);
    dots(x.values.data(), x.scales.data(), values_ + tile.column * k_,
         scales_ + tile.column * groups_, m_, tile.columns, k_, tile.sums);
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
                           .out_stride = tile.columns,
                           .accumulates = p > 0});
    }
  }

  void store(const Tile& tile) const {
    for (int64_t i = 0; bias_ != nullptr && i < tile.rows; ++i) {
      float* sums = tile.sums + i * tile.columns;
#pragma omp simd
      for (int64_t j = 0; j < tile.columns; ++j) sums[j] += bias_[tile.column + j];
    }
    std::byte* out = out_.data + (tile.row * n_ + tile.column) * element_size(out_.dtype);
    convert_block({out, out_.dtype, n_, 1},
                  {reinterpret_cast<std::byte*>(tile.sums), float32, tile.columns, 1}, tile.rows,
                  tile.columns);
  }

  const View& out_;
  const float* x_;
  const int8_t* values_;
  const float* scales_;
  const float* bias_;
  int64_t n_, k_, m_, groups_;
  /// A tile's height, and how many of its terms are dequantized at a time.
  int64_t rows_, depth_;
};

}  // namespace

void run(const kernel::QuantizedLinear& /*kernel*/, const Operands& operands) {
  QuantizedProduct(operands).run();
}

}  // namespace spool::detail::cpu
#endif

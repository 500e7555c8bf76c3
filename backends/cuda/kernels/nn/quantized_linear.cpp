// kernel::QuantizedLinear. For a few rows of x the time goes into reading the weight, so it is read
// in 8 bits. For more, blocks of it are widened for cuBLAS.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/kernels/steps.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/quantized_linear.h>

#include <algorithm>

namespace spool::detail::gpu {
namespace {

/// Rows of an 8-bit matrix, which are read `Width` neighbours of one group at a time.
struct QuantizedRows {
  template <int Width>
  struct Piece {
    Pack<int8_t, Width> values;
    float scale;

    SPOOL_DEVICE float operator[](int i) const { return static_cast<float>(values[i]) * scale; }
  };

  const int8_t* values;
  const float* scales;
  int64_t length;

  /// It has zeros past the end of the row.
  template <int Width>
  SPOOL_DEVICE Piece<Width> load(int64_t row, int64_t column) const {
    static_assert(quantization_group % Width == 0);
    return {load_pack<Width>(values + row * length + column, 1, pack_count<Width>(length - column)),
            scales[row * divide_up(length, quantization_group) + column / quantization_group]};
  }
};

/// A warp for each output. Neighbouring warps take one row of the weight, which the cache then
/// holds.
struct QuantizedDots {
  static constexpr int width = pack_width<int8_t>;

  QuantizedRows weight;
  Divider x_rows;
  int64_t columns;
  const float* x;
  const float* bias;
  AnyArray out;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const Divider::Result place = x_rows(index);
    const int64_t column = place.quotient;
    const float* terms = x + place.remainder * weight.length;
    PerLane<float> sums;
    for (const int lane : group.lanes()) {
      float sum = 0;
      walk<2>(
          {lane, divide_up(weight.length, width), group.size()},
          [&](int64_t pack) { return weight.load<width>(column, pack * width); },
          [&](int64_t pack, const QuantizedRows::Piece<width>& weights) {
            const int count = pack_count<width>(weight.length - pack * width);
            const auto inputs = load_pack<width>(terms + pack * width, 1, count);
            SPOOL_UNROLL
            for (int i = 0; i < width; ++i) sum += weights[i] * inputs[i];
          });
      sums[lane] = sum;
    }
    const float total = group.combine(sums, Plus{});
    if (!group.is_leader()) return;
    out.set(place.remainder * columns + column, bias != nullptr ? total + bias[column] : total);
  }
};

/// A thread for each pack of the float32 rows.
struct DequantizeRows {
  static constexpr int width = pack_width<float>;

  QuantizedRows weight;
  int64_t first_row;
  Divider packs;
  float* out;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const Divider::Result place = packs(thread);
    const int64_t column = place.remainder * width;
    const auto piece = weight.load<width>(first_row + place.quotient, column);
    Pack<float, width> wide;
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) wide[i] = piece[i];
    store_pack(out + place.quotient * weight.length + column, 1,
               pack_count<width>(weight.length - column), wide);
  }
};

/// Multiplies by a block of the weight's rows at a time, and copies that into its columns of `out`.
void multiply_dequantized(OpContext& context, const QuantizedRows& weight, const View& x,
                          const float* bias, const View& out, bool tf32) {
  const int64_t rows = out.shape[0];
  const int64_t columns = out.shape[1];
  const int64_t length = weight.length;
  // On a large device this is about the size of the L2 cache.
  const int64_t block_elements = 32 * context.resident_threads();
  const int64_t step = std::min(divide_up(block_elements, 8 * length) * 8, columns);
  auto* const wide = context.scratch<float>(step * length);
  const bool is_direct = step == columns && out.dtype == float32;
  auto* const sums = is_direct ? out.as<float>() : context.scratch<float>(rows * step);
  const auto matrix = [&](const float* first, int64_t height, int64_t width) {
    return scratch_matrix(context, first, height, width, width);
  };

  const int64_t packs = divide_up(length, DequantizeRows::width);
  for (int64_t first = 0; first < columns; first += step) {
    const int64_t count = std::min(step, columns - first);
    launch_threads(context, count * packs, DequantizeRows{weight, first, Divider(packs), wide});
    const View factor = matrix(wide, count, length);
    const View addend = matrix(bias != nullptr ? bias + first : nullptr, 1, count);
    const View product = matrix(sums, rows, count);
    const kernel::Matmul matmul = {.m = rows,
                                   .n = count,
                                   .k = length,
                                   .a = {false, length},
                                   .b = {true, length},
                                   .tf32 = tf32};
    context.with_own_scratch([&] {
      run_step(context, matmul, product, {&x, &factor, bias != nullptr ? &addend : nullptr});
    });
    if (is_direct) return;
    const View target = {out.data + first * element_size(out.dtype),
                         product.shape,
                         out.strides,
                         product.numel,
                         out.device,
                         out.dtype};
    run_step(context, kernel::Copy{}, target, {&product});
  }
}

bool is_summed_in_float32(DType dtype) { return dtype == float32 || is_half(dtype); }

}  // namespace

void run(OpContext& context, const kernel::QuantizedLinear& linear, const Operands& operands) {
  const View& x = operands.in(0);
  const int64_t columns = operands.in(1).shape[0];
  const QuantizedRows weight = {operands.in(1).as<int8_t>(), operands.in(2).as<float>(),
                                operands.in(1).shape[1]};
  const int64_t rows = x.numel / weight.length;
  const View out = as_matrix(operands.out(), rows, columns);
  const auto* bias = input_or_null<float>(operands, 3);
  // Widening moves nine times the bytes of the weight, and the warps convert it for each row.
  constexpr int64_t few_rows = 8;
  if (rows > few_rows) return multiply_dequantized(context, weight, x, bias, out, linear.tf32);
  constexpr GroupLayout warps = {std::countr_zero(unsigned{warp_size}), 0};
  launch_groups(context, out.numel, warps,
                QuantizedDots{weight, Divider(rows), columns, x.as<float>(), bias, AnyArray(out)});
}

const Registration<kernel::QuantizedLinear, run> quantized_linear_registration(
    is_summed_in_float32);

}  // namespace spool::detail::gpu

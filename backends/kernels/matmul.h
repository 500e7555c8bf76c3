#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// How a batch of matrices lies in memory, from its view's `data`, in the terms of a BLAS.
struct MatrixLayout {
  /// Whether each column is packed. Otherwise each row is.
  bool transposed = false;
  /// From one packed row or column to the next: at least its length, even if there is only one.
  int64_t leading = 1;
  /// Never negative. It is 0 where one matrix serves the whole batch.
  int64_t batch_stride = 0;

  constexpr int64_t row_stride() const { return transposed ? 1 : leading; }
  constexpr int64_t column_stride() const { return transposed ? leading : 1; }
};

/// out[i] = a[i] b[i] + bias, for `batch` products of an `m` by `k` and a `k` by `n` matrix.
///
/// Inputs: a, b, and optionally a contiguous bias of `n` elements. The output is contiguous. All
/// have one dtype, any but bool; halves are summed in float32 and integers wrap. Every size is at
/// least 1. The geometry is here and the views' own shapes mean nothing, so an op need not make
/// transposed and reshaped tensors.
struct Matmul {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  MatrixLayout a = {};
  MatrixLayout b = {};
  /// A GPU may round float32 operands to TF32.
  bool tf32 = false;
  /// Adds to the output, which is then float32 or float64. There is no bias.
  bool accumulates = false;
};

}  // namespace kernel

/// One product's time, where an addition's is 1: its arithmetic and its memory traffic.
constexpr int64_t product_cost(int64_t m, int64_t n, int64_t k) {
  return m * n / 32 * k + (m * n + (m + n) * k) / 4;
}

namespace cpu {
void run(const kernel::Matmul& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Matmul> descriptor<kernel::Matmul> = {
    .name = "Matmul",
    .on_cpu = cpu::run,
    .updates =
        [](const kernel::Matmul& kernel) { return kernel.accumulates ? all_outputs : no_outputs; },
    .cost =
        [](const kernel::Matmul& kernel, const Operands& operands) {
          // Integers have no fused multiply-add.
          const double slowdown = is_floating_point(operands.out().dtype) ? 1 : 2;
          const double total = slowdown * kernel.batch * product_cost(kernel.m, kernel.n, kernel.k);
          return Cost{operands.largest(), total / operands.largest()};
        }};

}  // namespace spool::detail

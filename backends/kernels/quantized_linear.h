#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {

/// How many neighbours in a row of an 8-bit weight share a scale. A row's last group may be short.
/// Saved files depend on it.
inline constexpr int64_t quantization_group = 64;

namespace kernel {

/// x times the transpose of an 8-bit weight, plus a bias, summed in float32.
///
/// Inputs: x [..., K], the int8 values [N, K], their scales [N, groups], and optionally the bias
/// [N]; all but the values are float32. The output, [..., N], is float32 or a half. All are
/// contiguous, and no size is 0. x may first be rounded to 16 bits of its group's largest
/// magnitude.
struct QuantizedLinear {
  /// A GPU may round the factors to TF32.
  bool tf32 = false;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::QuantizedLinear& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::QuantizedLinear> descriptor<kernel::QuantizedLinear> = {
    .name = "QuantizedLinear",
    .on_cpu = cpu::run,
    .cpu_dtypes = [](DType dtype) { return dtype != DType::float64; },
    .cost =
        [](const kernel::QuantizedLinear&, const Operands& operands) {
          const double products = 1.0 * operands.in(0).numel * operands.in(1).shape[0];
          return Cost{operands.largest(), products / 8 / operands.largest()};
        }};

}  // namespace spool::detail

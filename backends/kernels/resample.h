#pragma once

// Weighted sums of rows. A tap is one term of such a sum: the position of a row, and its weight.

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// y[b, o, c] is the sum of weights[t] * x[b, positions[t], c], for t from starts[o] up to
/// starts[o + 1].
///
///   outputs: y    inputs: x, starts, positions, weights
///
/// All are contiguous, and `starts` and `positions` are int64. The others are all float32 or all
/// float64; or the weights are int32 in fixed point, and x and y uint8, which rounds and saturates.
struct Resample {
  int fraction_bits = 0;
};

/// y[n, p, c] is the sum over k of weights[n, k, p] * x[n, positions[n, k, p], c]. A tap with a
/// negative position is left out, and its weight's gradient is 0.
///
///   forward           outputs: y                   inputs: positions, x, weights
///   backward_data     outputs: grad_x, added to    inputs: positions, grad_y, weights
///   backward_weights  outputs: grad_weights        inputs: positions, grad_y, x
///
/// All are contiguous and have elements. `positions` is int64, and the rest float32 or float64.
struct WeightedGather {
  enum class Pass : uint8_t { forward, backward_data, backward_weights };

  Pass pass = Pass::forward;
};

/// grid_sample's bilinear mode in one pass, from x [N, C, H, W] and a grid [N, P, 2] to y, which
/// holds [N, C, P]. All are contiguous float32, H and W are above 1, and H * W is at most
/// `most_pixels`. A backend need not have it.
struct SampleBilinear {
  /// Positions are computed in float32.
  static constexpr int64_t most_pixels = 1 << 24;

  bool align_corners = false;
  /// Otherwise zeros lie outside the image.
  bool repeats_border = false;
};

}  // namespace kernel

/// The operands of a WeightedGather or their gradients, whichever of them the pass writes.
struct GatherOperands {
  const View& x;
  const View& y;
  const View& weights;
};

inline GatherOperands gather_operands(const kernel::WeightedGather& kernel, const Operands& all) {
  using Pass = kernel::WeightedGather::Pass;
  if (kernel.pass == Pass::forward) return {all.in(1), all.out(), all.in(2)};
  if (kernel.pass == Pass::backward_data) return {all.out(), all.in(1), all.in(2)};
  return {all.in(2), all.in(1), all.out()};
}

namespace cpu {
void run(const kernel::Resample& kernel, const Operands& operands);
void run(const kernel::WeightedGather& kernel, const Operands& operands);
void run(const kernel::SampleBilinear& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Resample> descriptor<kernel::Resample> = {.name = "Resample",
                                                                              .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::WeightedGather> descriptor<kernel::WeightedGather> = {
    .name = "WeightedGather",
    .on_cpu = cpu::run,
    .updates = [](const kernel::WeightedGather& kernel) {
      return kernel.pass == kernel::WeightedGather::Pass::backward_data ? all_outputs : no_outputs;
    }};

template <>
inline constexpr Descriptor<kernel::SampleBilinear> descriptor<kernel::SampleBilinear> = {
    .name = "SampleBilinear", .on_cpu = cpu::run, .cpu_dtypes = [](DType dtype) {
      return dtype == float32;
    }};

}  // namespace spool::detail

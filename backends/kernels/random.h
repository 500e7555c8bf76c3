#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Fills a contiguous output with draws: element i is `philox::element<T>(kernel, i)`, which
/// backends/math/philox.h defines. For `dropout` alone there is an input, contiguous and like the
/// output, and out[i] = in[i] * that element, multiplied in float32 or float64.
struct Random {
  enum class Distribution : uint8_t {
    /// From `a` up to but not including `b`. Floating dtypes.
    uniform,
    /// With mean `a` and standard deviation `b`. Floating dtypes.
    normal,
    /// 1 with probability `a`, and otherwise 0. Any dtype.
    bernoulli,
    /// `b` with probability `a`, and otherwise 0. Floating dtypes.
    dropout,
    /// One of the `range` integers from `low`. Any dtype.
    integer
  };

  Distribution distribution = Distribution::uniform;
  double a = 0;
  double b = 1;
  int64_t low = 0;
  uint64_t range = 1;
  /// The Philox key, and the first of the blocks that the op took from its generator.
  uint64_t seed = 0;
  uint64_t first_block = 0;
};

/// The positions of the input's keys in ascending order, with equal keys in their own order. The
/// keys are not negative, and it is fast only if they are spread evenly up to 2^63, as random ones
/// are. Both views are contiguous int64 vectors.
struct OrderRandomKeys {};

}  // namespace kernel

namespace cpu {
void run(const kernel::Random& kernel, const Operands& operands);
void run(const kernel::OrderRandomKeys& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Random> descriptor<kernel::Random> = {
    .name = "Random", .on_cpu = cpu::run, .aliasing = Aliasing::exact};

template <>
inline constexpr Descriptor<kernel::OrderRandomKeys> descriptor<kernel::OrderRandomKeys> = {
    .name = "OrderRandomKeys",
    .on_cpu = cpu::run,
    .cost = [](const kernel::OrderRandomKeys&, const Operands& operands) {
      return Cost{operands.out().numel, 16};
    }};

}  // namespace spool::detail

#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// The distance from each row of a, [..., P, M], to each row of b, [..., R, M].
///
/// The inputs are floating and have any strides, every operand has the same batch axes, and no size
/// is 0. The output is contiguous.
///
/// Forward: from a and b to the distances, [..., P, R], all of one dtype.
/// Backward: from a, b and the distances' gradient to the gradient of b, in its compute type. That
/// of a is the same with the roles exchanged. There is none for the maximum norm.
struct Distances {
  enum class Norm : uint8_t { manhattan, euclidean, maximum };

  Pass pass = Pass::forward;
  Norm norm = Norm::euclidean;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Distances& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Distances> descriptor<kernel::Distances> = {
    .name = "Distances",
    .on_cpu = cpu::run,
    .cost = [](const kernel::Distances&, const Operands& operands) {
      const View& b = operands.in(1);
      const double differences = 1.0 * operands.in(0).numel * b.shape[b.ndim() - 2];
      return Cost{operands.largest(), 1 + differences / 8 / operands.largest()};
    }};

}  // namespace spool::detail

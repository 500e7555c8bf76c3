#pragma once

// Draws that have a parameter for each element, and the derivative of a gamma draw. All views are
// contiguous float64 of one shape, and backends/math/variates.h defines each element.

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// out[i] is drawn with the parameter in[i] from Philox block `first_block` + i.
struct Variate {
  enum class Distribution : uint8_t {
    /// The logarithm of a gamma draw of rate 1. The input is the concentration.
    log_gamma,
    /// The input is the rate.
    poisson
  };

  Distribution distribution = Distribution::log_gamma;
  uint64_t seed = 0;
  uint64_t first_block = 0;
};

/// The derivative of a `log_gamma` draw by its concentration a, at a fixed quantile. The inputs are
/// a, the draw, and digamma(a + 1).
struct LogGammaSlope {};

}  // namespace kernel

namespace cpu {
void run(const kernel::Variate& kernel, const Operands& operands);
void run(const kernel::LogGammaSlope& kernel, const Operands& operands);
}  // namespace cpu

/// The time for one element of either family, in additions.
inline constexpr int64_t variate_cost = 64;

template <>
inline constexpr Descriptor<kernel::Variate> descriptor<kernel::Variate> = {
    .name = "Variate",
    .on_cpu = cpu::run,
    .cost = [](const kernel::Variate&, const Operands& operands) {
      return Cost{operands.out().numel, variate_cost};
    }};

template <>
inline constexpr Descriptor<kernel::LogGammaSlope> descriptor<kernel::LogGammaSlope> = {
    .name = "LogGammaSlope",
    .on_cpu = cpu::run,
    .cost = [](const kernel::LogGammaSlope&, const Operands& operands) {
      return Cost{operands.out().numel, variate_cost};
    }};

}  // namespace spool::detail

#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Copies one triangle of each matrix in the last two axes, and writes zeros in the rest. The input
/// has the output's shape and dtype. Any strides.
struct Triangle {
  /// The last diagonal that is kept, counted up from the main one: from -rows to columns.
  int64_t diagonal = 0;
  bool lower = true;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Triangle& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Triangle> descriptor<kernel::Triangle> = {.name = "Triangle",
                                                                              .on_cpu = cpu::run};

}  // namespace spool::detail
